package main

import (
	"context"

	"skerry/agent"
	"skerry/internal/log"
	"skerry/internal/paths"
	"skerry/internal/signing"
)

// trustedKeys returns the keys that this machine trusts, and warns of bad ones.
func trustedKeys(ctx context.Context, dir paths.Data) signing.Keys {
	keys, problems := signing.Trusted(agent.KeysFromServer(ctx, dir))
	if problems != nil {
		log.Warnf("%v", problems)
	}
	return keys
}
