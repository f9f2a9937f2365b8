package routes

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/utils/ptr"
	api "sigs.k8s.io/gateway-api/apis/v1"

	"skerry/netplugin/ingress"
)

const (
	gatewayController = "skerry.internal/gateway"
	maxAddresses      = 16 // the API's limit
)

// gatewayObjects are copies of the Gateway API's objects, the oldest first.
// Building the table brings their statuses up to date.
type gatewayObjects struct {
	classes  []*api.GatewayClass
	gateways []*api.Gateway
	http     []*api.HTTPRoute
	grpc     []*api.GRPCRoute
	grants   []*api.ReferenceGrant
}

// gatewayBuilder adds them to a table.
type gatewayBuilder struct {
	*builder
	gatewayObjects
	namespaces corelisters.NamespaceLister
	reserved   func(port int32) bool
	// addresses are those that Gateways share, and nodeAddresses those that none may own.
	addresses, nodeAddresses []netip.Addr

	// listeners has those of our Gateways, by NAMESPACE/NAME.
	listeners map[string][]*listener
}

type listener struct {
	api.Listener
	gateway *api.Gateway
	status  *api.ListenerStatus
	// address is its Gateway's own, if it has one.
	address netip.Addr
	// port is nil unless it is served.
	port *ingress.Port
}

// fault is why a condition is not as it should be.
type fault struct{ reason, message string }

func faultf[R ~string](reason R, format string, args ...any) *fault {
	return &fault{string(reason), fmt.Sprintf(format, args...)}
}

// setCondition makes it true, with its own name as the reason, unless there is a fault.
func setCondition(conditions *[]metav1.Condition, of metav1.Object, kind string, f *fault) {
	condition := metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: kind, ObservedGeneration: of.GetGeneration()}
	if f != nil {
		condition.Status, condition.Reason, condition.Message = metav1.ConditionFalse, f.reason, f.message
	}
	meta.SetStatusCondition(conditions, condition)
}

func (g *gatewayBuilder) build() {
	ours := map[api.ObjectName]class{}
	for _, given := range g.classes {
		if given.Spec.ControllerName != gatewayController {
			continue
		}
		c := readClass(given)
		setCondition(&given.Status.Conditions, given, "Accepted", c.refusal)
		ours[api.ObjectName(given.Name)], given.Status.SupportedFeatures = c, supportedFeatures()
	}
	g.listeners = map[string][]*listener{}
	own := g.assignAddresses(ours)
	for _, gateway := range g.gateways {
		if c, isOurs := ours[gateway.Spec.GatewayClassName]; isOurs {
			g.addGateway(gateway, c, own[gateway])
		}
	}
	for _, route := range g.http {
		g.attach(g.httpRoute(route))
	}
	for _, route := range g.grpc {
		g.attach(g.grpcRoute(route))
	}
}

func unsupported(spec api.GatewaySpec) *fault {
	switch {
	case spec.Infrastructure != nil && spec.Infrastructure.ParametersRef != nil:
		return faultf(api.GatewayReasonInvalidParameters, "Skerry takes no parameters")
	case spec.TLS != nil:
		return faultf(api.GatewayReasonInvalid, "Skerry neither checks nor shows client certificates, so spec.tls cannot be honoured")
	}
	return nil
}

func (g *gatewayBuilder) addGateway(gateway *api.Gateway, c class, own netip.Addr) {
	refusal := cmp.Or(c.refusal, c.checkAddresses(gateway.Spec.Addresses), unsupported(gateway.Spec))
	var homeless *fault
	if c.pool != nil && !own.IsValid() {
		homeless = unassigned(gateway)
	}
	status, before := &gateway.Status, gateway.Status.Listeners
	status.Listeners = make([]api.ListenerStatus, len(gateway.Spec.Listeners))
	accepted, served := 0, 0
	for i, spec := range gateway.Spec.Listeners {
		l := &listener{Listener: spec, gateway: gateway, status: &status.Listeners[i], address: own}
		if l.status.Name = spec.Name; slices.ContainsFunc(before, l.sameName) {
			l.status.Conditions = before[slices.IndexFunc(before, l.sameName)].Conditions
		}
		if g.addListener(l, refusal, homeless) {
			accepted++
		}
		if l.port != nil {
			served++
		}
		g.listeners[gateway.Namespace+"/"+gateway.Name] = append(g.listeners[gateway.Namespace+"/"+gateway.Name], l)
	}
	if refusal == nil && accepted == 0 {
		refusal = faultf(api.GatewayReasonListenersNotValid, "No listener is valid")
	}
	setCondition(&status.Conditions, gateway, "Accepted", refusal)
	if refusal == nil && accepted < len(status.Listeners) {
		meta.FindStatusCondition(status.Conditions, "Accepted").Reason = string(api.GatewayReasonListenersNotValid)
	}
	var idle *fault
	// Its own address stays in the status, which is the only record of it.
	addresses := appendIf(own.IsValid(), nil, own)
	switch {
	case homeless != nil:
		idle = homeless
	case served == 0:
		idle = faultf(api.GatewayReasonInvalid, "No listener is served")
	case len(g.addresses) == 0:
		idle = faultf(api.GatewayReasonAddressNotAssigned, "No ingress node is ready")
	case !own.IsValid():
		addresses = g.addresses[:min(len(g.addresses), maxAddresses)]
	}
	status.Addresses = nil
	for _, ip := range addresses {
		status.Addresses = append(status.Addresses, api.GatewayStatusAddress{Type: new(api.IPAddressType), Value: ip.String()})
	}
	setCondition(&status.Conditions, gateway, "Programmed", idle)
}

func (l *listener) sameName(status api.ListenerStatus) bool { return status.Name == l.Name }

func (g *gatewayBuilder) addListener(l *listener, refusal, homeless *fault) (accepted bool) {
	secure := l.Protocol == api.HTTPSProtocolType
	var conflict *fault
	switch {
	case l.Protocol != api.HTTPProtocolType && !secure:
		refusal = faultf(api.ListenerReasonUnsupportedProtocol, "Skerry serves HTTP and HTTPS")
	case g.reserved(l.Port):
		refusal = faultf(api.ListenerReasonPortUnavailable, "Skerry itself needs port %d", l.Port)
	case secure && l.TLS != nil && len(l.TLS.Options) > 0:
		refusal = faultf("UnsupportedValue", "Skerry knows no TLS options")
	case g.conflicts(uint16(l.Port), secure):
		conflict = faultf(api.ListenerReasonProtocolConflict, "Port %d already serves another protocol", l.Port)
		refusal = &fault{string(api.ListenerReasonPortUnavailable), conflict.message}
	}
	badKinds := l.findKinds()
	var keys [][]byte
	var badKeys *fault
	if secure {
		keys, badKeys = g.listenerKeys(l)
	}
	unserved := cmp.Or(refusal, homeless, badKeys)
	if unserved != nil {
		unserved = &fault{string(api.ListenerReasonInvalid), unserved.message}
	} else {
		l.port = g.port(l.address, uint16(l.Port), secure)
		for i, pem := range keys {
			ref := l.TLS.CertificateRefs[i]
			g.addCertificate(l.port, string(ptr.Deref(l.Hostname, "")), namespaceOr(ref.Namespace, l.gateway), string(ref.Name), pem)
		}
	}
	setCondition(&l.status.Conditions, l.gateway, "Accepted", refusal)
	setCondition(&l.status.Conditions, l.gateway, "ResolvedRefs", cmp.Or(badKeys, badKinds))
	setCondition(&l.status.Conditions, l.gateway, "Programmed", unserved)
	conflicted := metav1.Condition{Type: "Conflicted", Status: metav1.ConditionFalse, Reason: string(api.ListenerReasonNoConflicts), ObservedGeneration: l.gateway.Generation}
	if conflict != nil {
		conflicted.Status, conflicted.Reason, conflicted.Message = metav1.ConditionTrue, conflict.reason, conflict.message
	}
	meta.SetStatusCondition(&l.status.Conditions, conflicted)
	return refusal == nil
}

// findKinds fills in the kinds of route that may attach.
func (l *listener) findKinds() (bad *fault) {
	asked := ptr.Deref(l.AllowedRoutes, api.AllowedRoutes{}).Kinds
	web := l.Protocol == api.HTTPProtocolType || l.Protocol == api.HTTPSProtocolType
	if len(asked) == 0 && web {
		asked = []api.RouteGroupKind{{Kind: "HTTPRoute"}, {Kind: "GRPCRoute"}}
	}
	l.status.SupportedKinds = []api.RouteGroupKind{}
	for _, kind := range asked {
		if web && ptr.Deref(kind.Group, api.GroupName) == api.GroupName && (kind.Kind == "HTTPRoute" || kind.Kind == "GRPCRoute") {
			l.status.SupportedKinds = append(l.status.SupportedKinds, api.RouteGroupKind{Group: new(api.Group(api.GroupName)), Kind: kind.Kind})
		} else {
			bad = faultf(api.ListenerReasonInvalidRouteKinds, "Skerry does not serve %s here", kind.Kind)
		}
	}
	return bad
}

func (g *gatewayBuilder) listenerKeys(l *listener) (keys [][]byte, bad *fault) {
	if l.TLS == nil || len(l.TLS.CertificateRefs) == 0 {
		return nil, faultf(api.ListenerReasonInvalidCertificateRef, "It names no certificate")
	}
	for _, ref := range l.TLS.CertificateRefs {
		namespace := namespaceOr(ref.Namespace, l.gateway)
		pem, err := g.keyPair(namespace, string(ref.Name))
		switch {
		case ptr.Deref(ref.Group, "") != "" || ptr.Deref(ref.Kind, "Secret") != "Secret":
			err = errors.New("a certificate must be a Secret")
		case !g.granted("Gateway", l.gateway.Namespace, "Secret", namespace, ref.Name):
			return nil, faultf(api.ListenerReasonRefNotPermitted, "No ReferenceGrant allows the use of the Secret %s/%s", namespace, ref.Name)
		}
		if err != nil {
			return nil, faultf(api.ListenerReasonInvalidCertificateRef, "%v", err)
		}
		keys = append(keys, pem)
	}
	return keys, nil
}

func namespaceOr(given *api.Namespace, referrer metav1.Object) string {
	return string(ptr.Deref(given, api.Namespace(referrer.GetNamespace())))
}

// granted reports whether an object may refer to one of the core group.
func (g *gatewayBuilder) granted(fromKind api.Kind, fromNamespace string, toKind api.Kind, toNamespace string, name api.ObjectName) bool {
	return fromNamespace == toNamespace || slices.ContainsFunc(g.grants, func(grant *api.ReferenceGrant) bool {
		return grant.Namespace == toNamespace &&
			slices.Contains(grant.Spec.From, api.ReferenceGrantFrom{Group: api.GroupName, Kind: fromKind, Namespace: api.Namespace(fromNamespace)}) &&
			slices.ContainsFunc(grant.Spec.To, func(to api.ReferenceGrantTo) bool {
				return to.Group == "" && to.Kind == toKind && ptr.Deref(to.Name, name) == name
			})
	})
}

// allows reports whether a listener takes a kind of route from a namespace.
func (g *gatewayBuilder) allows(l *listener, kind api.Kind, namespace string) bool {
	if !slices.ContainsFunc(l.status.SupportedKinds, func(k api.RouteGroupKind) bool { return k.Kind == kind }) {
		return false
	}
	from := ptr.Deref(ptr.Deref(l.AllowedRoutes, api.AllowedRoutes{}).Namespaces, api.RouteNamespaces{})
	switch ptr.Deref(from.From, api.NamespacesFromSame) {
	case api.NamespacesFromAll:
		return true
	case api.NamespacesFromSelector:
		selector, errSelector := metav1.LabelSelectorAsSelector(from.Selector)
		found, err := g.namespaces.Get(namespace)
		return errSelector == nil && err == nil && selector.Matches(labels.Set(found.Labels))
	}
	return namespace == l.gateway.Namespace
}
