package controllermanager

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/rest"
	"k8s.io/controller-manager/pkg/clientbuilder"
	"k8s.io/kubernetes/cmd/kube-controller-manager/app"
	"k8s.io/kubernetes/cmd/kube-controller-manager/app/config"
	"k8s.io/kubernetes/cmd/kube-controller-manager/names"
)

// runBesideAPIServer runs upstream's controllers on the API server's informers,
// and makes those that may never have work only once they do.
func runBesideAPIServer(ctx context.Context, c *config.CompletedConfig, apiServers informers.SharedInformerFactory) error {
	root := clientbuilder.SimpleControllerClientBuilder{ClientConfig: c.Kubeconfig}
	var clients clientbuilder.ControllerClientBuilder = root
	if c.ComponentConfig.KubeCloudShared.UseServiceAccountCredentials {
		clients = clientbuilder.NewDynamicClientBuilder(rest.AnonymousClientConfig(c.Kubeconfig), c.Client.CoreV1(), metav1.NamespaceSystem)
	}
	shared, err := app.CreateControllerContext(ctx, c, root, clients)
	if err != nil {
		return err
	}
	shared.InformerFactory.InformerName().Release() // app.Run claims it too
	borrow(shared.InformerFactory, apiServers)

	dormant, err := newDormitory(shared, c.Client)
	if err != nil {
		return err
	}
	var controllers []app.Controller
	for _, descriptor := range app.NewControllerDescriptors() {
		var controller app.Controller
		switch {
		case !shared.IsControllerEnabled(descriptor):
		case descriptor.Name() == names.ServiceAccountTokenController:
			controller, err = newTokens(ctx, shared, c)
		default:
			controller, err = dormant.build(ctx, descriptor)
		}
		if err != nil {
			return err
		}
		if controller != nil { // nil when a feature gate or a setting turns it off
			controllers = append(controllers, controller)
		}
	}

	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	shared.ObjectOrMetadataInformerFactory.Start(ctx.Done())
	close(shared.InformersStarted)
	running.Go(func() {
		app.RunControllers(ctx, shared, controllers, app.ControllerStartJitter, c.ControllerShutdownTimeout)
	})
	// That leaves upstream only its port.
	c.ComponentConfig.Generic.Controllers, c.ComponentConfig.SAController.ServiceAccountKeyFile = nil, ""
	return app.Run(ctx, c)
}
