package balancer

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/internal/wire"
)

func randomPort(r *rand.Rand) Port {
	return Port{[]corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP}[r.IntN(2)], r.Int32N(5) + 1}
}

func randomMeta(r *rand.Rand, name string, keys ...string) metav1.ObjectMeta {
	meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{}, Annotations: map[string]string{}}
	for _, key := range keys {
		if r.IntN(4) == 0 {
			meta.Labels[key] = []string{"true", "false"}[r.IntN(2)]
		}
	}
	return meta
}

func randomService(r *rand.Rand, name string) *corev1.Service {
	service := &corev1.Service{ObjectMeta: randomMeta(r, name, poolLabel)}
	for range 1 + r.IntN(2) {
		p := randomPort(r)
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Protocol: p.Protocol, Port: p.Number})
	}
	return service
}

func randomCluster(r *rand.Rand) cluster {
	c := cluster{reserved: []Port{randomPort(r)}, ingress: []Port{randomPort(r)}}
	for i := range 3 {
		name, p := fmt.Sprint("node", i), randomPort(r)
		c.nodes = append(c.nodes, &corev1.Node{ObjectMeta: randomMeta(r, name, enableLabel, poolLabel, corev1.LabelNodeExcludeBalancers)})
		c.pods = append(c.pods, &corev1.Pod{Spec: corev1.PodSpec{NodeName: name, Containers: []corev1.Container{{Ports: []corev1.ContainerPort{{Protocol: p.Protocol, HostPort: p.Number}}}}}})
	}
	for i := range 5 {
		c.services = append(c.services, randomService(r, fmt.Sprint("service", i)))
	}
	return c
}

func TestEachPortGoesToTheOldestServiceThatMayHaveIt(t *testing.T) {
	for seed := range uint64(2000) {
		c := randomCluster(rand.New(rand.NewPCG(seed, 0)))
		plan, refusals := c.plan(), make([]int, len(c.services))
		picky := slices.ContainsFunc(c.nodes, func(n *corev1.Node) bool { return n.Labels[enableLabel] == "true" })
		for n, node := range c.nodes {
			hostPort := c.pods[n].Spec.Containers[0].Ports[0]
			taken := []Port{c.reserved[0], c.ingress[0], {hostPort.Protocol, hostPort.HostPort}}
			for i, service := range c.services {
				eligible := node.Labels[corev1.LabelNodeExcludeBalancers] == "" && (!picky || node.Labels[enableLabel] == "true") &&
					slices.Contains([]string{"", node.Labels[poolLabel]}, service.Labels[poolLabel])
				free := !slices.ContainsFunc(portsOf(service), func(p Port) bool { return slices.Contains(taken, p) })
				if placed := slices.Contains(plan[i].nodes, node); placed != (eligible && free) {
					t.Fatalf("seed %d: %s on %s: placed %v, eligible %v, free %v", seed, service.Name, node.Name, placed, eligible, free)
				} else if placed {
					taken = append(taken, portsOf(service)...)
				} else if eligible {
					refusals[i]++
				}
			}
		}
		for i, place := range plan {
			if len(place.collisions) != refusals[i] {
				t.Fatalf("seed %d: %d refusals are explained by %q", seed, refusals[i], place.collisions)
			}
		}
	}
}

func TestAServiceKeepsItsPortsAgainstNewcomers(t *testing.T) {
	for seed := range uint64(2000) {
		r := rand.New(rand.NewPCG(seed, 1))
		c := randomCluster(r)
		before := c.plan()
		for i, place := range before {
			var names []string
			for _, node := range place.nodes {
				names = append(names, node.Name)
			}
			c.services[i].Annotations[wire.BalancerAnnotation] = strings.Join(names, ",")
		}
		// An older Service becomes a load balancer, and the ingress and pods want more ports.
		c.services = slices.Insert(c.services, 0, randomService(r, "older"))
		c.ingress, c.pods = append(c.ingress, randomPort(r)), append(c.pods, randomCluster(r).pods...)
		for i, after := range c.plan()[1:] {
			if !slices.Equal(before[i].nodes, after.nodes) {
				t.Fatalf("seed %d: service%d moved: %q", seed, i, after.collisions)
			}
		}
	}
}
