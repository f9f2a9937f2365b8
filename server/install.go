package server

import "skerry/server/internal/join"

func (c *control) installRoutes() []join.Route { return nil }
