// Package ctr embeds containerd's command-line client.
package ctr

import (
	"context"

	"github.com/containerd/containerd/v2/cmd/ctr/app"
)

// Main runs ctr with args.
func Main(ctx context.Context, args []string) error {
	return app.New().Run(ctx, append([]string{"ctr"}, args...))
}
