package tokens

import (
	"context"
	"net/http"

	"skerry/internal/health"
	"skerry/internal/localapi"
	"skerry/internal/token"
)

// Routes serves `skerry token` on the local socket.
func (s Store) Routes(mux *http.ServeMux) {
	mux.Handle("GET "+token.BootstrapRoute, localapi.Handle(func(ctx context.Context, _ struct{}) ([]token.Bootstrap, error) { return s.List(ctx) }))
	mux.Handle("POST "+token.BootstrapRoute, localapi.Handle(s.Create))
	mux.Handle("DELETE "+token.BootstrapRoute, localapi.Handle(func(ctx context.Context, t token.Bootstrap) (token.Bootstrap, error) {
		return t, s.Delete(ctx, t.ID)
	}))
	mux.Handle("POST "+token.RotateRoute, localapi.Handle(func(_ context.Context, r token.Rotation) (token.Rotation, error) {
		given, _ := token.Parse(r.Old)
		if current, _ := s.read(serverFile); r.Old != "" && !equal(given.Secret, current) {
			return token.Rotation{}, health.Problemf("leave it out", "--token is not the current server token")
		}
		fresh, err := s.Rotate(r.New)
		return token.Rotation{New: fresh}, err
	}))
}
