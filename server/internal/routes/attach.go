package routes

import (
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	api "sigs.k8s.io/gateway-api/apis/v1"

	"skerry/netplugin/ingress"
)

// candidate is an HTTPRoute or a GRPCRoute, translated but for its hosts.
type candidate struct {
	metav1.Object
	kind      api.Kind
	parents   []api.ParentReference
	hostnames []api.Hostname
	status    *api.RouteStatus

	routes []ingress.Route
	// unsupported is about a rule, and unresolved about a reference.
	unsupported, unresolved *fault
}

// attach adds a route to the listeners that take it, and says so in its status.
// Other controllers' entries there stay.
func (g *gatewayBuilder) attach(c *candidate) {
	before := c.status.Parents
	c.status.Parents = slices.DeleteFunc(append([]api.RouteParentStatus{}, before...), func(s api.RouteParentStatus) bool { return s.ControllerName == gatewayController })
	attached := map[*listener]bool{}
	var own []api.RouteParentStatus
	for _, parent := range c.parents {
		listeners, isOurs := g.listeners[namespaceOr(parent.Namespace, c)+"/"+string(parent.Name)]
		if !isOurs || ptr.Deref(parent.Group, api.GroupName) != api.GroupName || ptr.Deref(parent.Kind, "Gateway") != "Gateway" {
			continue
		}
		entry := api.RouteParentStatus{ParentRef: parent, ControllerName: gatewayController}
		for _, old := range before {
			if old.ControllerName == gatewayController && reflect.DeepEqual(old.ParentRef, parent) {
				entry.Conditions = old.Conditions
			}
		}
		refusal := g.attachTo(c, parent, listeners, attached)
		if refusal == nil {
			refusal = c.unsupported
		}
		setCondition(&entry.Conditions, c, "Accepted", refusal)
		setCondition(&entry.Conditions, c, "ResolvedRefs", c.unresolved)
		own = append(own, entry)
	}
	// Keeping the order spares two controllers an endless exchange.
	if c.status.Parents = append(c.status.Parents, own...); len(c.status.Parents) == len(before) && !slices.ContainsFunc(c.status.Parents, func(s api.RouteParentStatus) bool {
		return !slices.ContainsFunc(before, func(old api.RouteParentStatus) bool { return reflect.DeepEqual(old, s) })
	}) {
		c.status.Parents = before
	}
}

func (g *gatewayBuilder) attachTo(c *candidate, parent api.ParentReference, listeners []*listener, attached map[*listener]bool) *fault {
	listeners = slices.DeleteFunc(slices.Clone(listeners), func(l *listener) bool {
		return ptr.Deref(parent.SectionName, l.Name) != l.Name || ptr.Deref(parent.Port, l.Port) != l.Port
	})
	if len(listeners) == 0 {
		return faultf(api.RouteReasonNoMatchingParent, "The Gateway has no such listener")
	}
	if listeners = slices.DeleteFunc(listeners, func(l *listener) bool { return !g.allows(l, c.kind, c.GetNamespace()) }); len(listeners) == 0 {
		return faultf(api.RouteReasonNotAllowedByListeners, "No listener allows a %s from this namespace", c.kind)
	}
	if listeners = slices.DeleteFunc(listeners, func(l *listener) bool { return len(sharedHosts(l, c)) == 0 }); len(listeners) == 0 {
		return faultf(api.RouteReasonNoMatchingListenerHostname, "No listener has one of its hostnames")
	}
	for _, l := range listeners {
		if attached[l] {
			continue
		}
		attached[l] = true
		if l.status.AttachedRoutes++; l.port == nil {
			continue
		}
		for _, host := range sharedHosts(l, c) {
			for _, route := range c.routes {
				route.Host = host
				l.port.Routes = append(l.port.Routes, route)
			}
		}
	}
	return nil
}

// sharedHosts is the narrower of the listener's hostname and each of the route's.
func sharedHosts(l *listener, c *candidate) (hosts []string) {
	allowed := string(ptr.Deref(l.Hostname, ""))
	if len(c.hostnames) == 0 {
		return []string{allowed}
	}
	for _, name := range c.hostnames {
		if ingress.HostMatches(allowed, string(name)) {
			hosts = append(hosts, string(name))
		} else if ingress.HostMatches(string(name), allowed) {
			hosts = append(hosts, allowed)
		}
	}
	return hosts
}
