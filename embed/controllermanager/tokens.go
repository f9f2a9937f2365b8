package controllermanager

import (
	"context"
	"errors"
	"os"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kube-controller-manager/app"
	"k8s.io/kubernetes/cmd/kube-controller-manager/app/config"
	"k8s.io/kubernetes/cmd/kube-controller-manager/names"
	controller "k8s.io/kubernetes/pkg/controller/serviceaccount"
	"k8s.io/kubernetes/pkg/serviceaccount"

	"skerry/embed/upstream"
)

// tokens is the controller that fills in token Secrets. Only app.Run can make
// upstream's wrapper of it, which would then keep its own copy of every Secret.
type tokens struct {
	*controller.TokensController
	workers int
}

func newTokens(ctx context.Context, shared app.ControllerContext, c *config.CompletedConfig) (app.Controller, error) {
	settings := c.ComponentConfig.SAController
	if settings.ServiceAccountKeyFile == "" {
		return nil, nil
	}
	key, keyErr := keyutil.PrivateKeyFromFile(settings.ServiceAccountKeyFile)
	rootCA, caErr := c.Kubeconfig.CAData, error(nil)
	if settings.RootCAFile != "" {
		if rootCA, caErr = os.ReadFile(settings.RootCAFile); caErr == nil {
			_, caErr = cert.ParseCertsPEM(rootCA)
		}
	}
	if err := errors.Join(keyErr, caErr); err != nil {
		return nil, upstream.Refused(setting, err)
	}
	signer, err := serviceaccount.JWTTokenGenerator(serviceaccount.LegacyIssuer, key)
	if err != nil {
		return nil, err
	}
	core := shared.InformerFactory.Core().V1()
	made, err := controller.NewTokensController(klog.FromContext(ctx), core.ServiceAccounts(), core.Secrets(), c.Client,
		controller.TokensControllerOptions{TokenGenerator: signer, RootCA: rootCA})
	return tokens{made, int(settings.ConcurrentSATokenSyncs)}, err
}

func (tokens) Name() string { return names.ServiceAccountTokenController }

func (t tokens) Run(ctx context.Context) { t.TokensController.Run(ctx, t.workers) }
