package tokens

import (
	"context"
	"net/http"

	"skerry/internal/health"
	"skerry/internal/localapi"
	"skerry/internal/token"
	"skerry/server/internal/keyring"
)

// Routes serves `skerry token` on the local socket.
func (s Store) Routes(mux *http.ServeMux) {
	mux.Handle("GET "+token.BootstrapRoute, localapi.Handle(func(ctx context.Context, _ struct{}) ([]token.Bootstrap, error) { return s.List(ctx) }))
	mux.Handle("POST "+token.BootstrapRoute, localapi.Handle(s.Create))
	mux.Handle("DELETE "+token.BootstrapRoute, localapi.Handle(func(ctx context.Context, t token.Bootstrap) (token.Bootstrap, error) {
		return t, s.Delete(ctx, t.ID)
	}))
	mux.Handle("POST "+token.RotateRoute, localapi.Handle(s.rotate))
}

func (s Store) rotate(ctx context.Context, wanted token.Rotation) (done token.Rotation, err error) {
	if err := s.Keys.Change(ctx, func(r *keyring.Ring) error {
		if wanted.Old != "" && !equal(Password(wanted.Old), r.Token) {
			return health.Problemf("leave it out", "--token is not the current server token")
		}
		err := rotate(r, wanted.New)
		done.New = full(r, token.ServerUser, r.Token)
		return err
	}); err != nil {
		return token.Rotation{}, err
	}
	return done, s.Rotated()
}
