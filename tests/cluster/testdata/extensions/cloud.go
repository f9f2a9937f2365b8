package main

import (
	"context"
	"os"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/fake"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	cliflag "k8s.io/component-base/cli/flag"
)

// runCloud is upstream's cloud-controller-manager, with the given flags.
func runCloud(args []string) error {
	defaults, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		return err
	}
	connect := func(*config.CompletedConfig) cloudprovider.Interface { return cloud{&fake.Cloud{}} }
	command := app.NewCloudControllerManagerCommand(defaults, connect, app.DefaultInitFuncConstructors,
		names.CCMControllerAliases(), cliflag.NamedFlagSets{}, wait.NeverStop)
	command.SetArgs(args)
	return command.Execute()
}

// cloud has one machine, named by $MACHINE. As in a cloud with no private
// network, its one address, $ADDRESS, is external.
type cloud struct{ *fake.Cloud }

func (c cloud) InstancesV2() (cloudprovider.InstancesV2, bool) { return c, true }

func (cloud) InstanceMetadata(_ context.Context, node *corev1.Node) (*cloudprovider.InstanceMetadata, error) {
	if node.Name != os.Getenv("MACHINE") {
		return nil, cloudprovider.InstanceNotFound
	}
	return &cloudprovider.InstanceMetadata{
		ProviderID: "fake://" + node.Name, InstanceType: "small", Region: "north", Zone: "north-1",
		NodeAddresses: []corev1.NodeAddress{{Type: corev1.NodeExternalIP, Address: os.Getenv("ADDRESS")}},
	}, nil
}
