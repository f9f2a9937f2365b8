package server

import "skerry/server/internal/join"

func (c *control) imageRoutes() []join.Route { return nil }
