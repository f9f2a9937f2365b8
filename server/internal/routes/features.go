package routes

import (
	"slices"

	api "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/gateway-api/pkg/features"
)

// supportedFeatures is for a class's status. The conformance suite tests each.
func supportedFeatures() (list []api.SupportedFeature) {
	names := []features.FeatureName{
		features.SupportGateway, features.SupportHTTPRoute, features.SupportGRPCRoute, features.SupportReferenceGrant,

		features.SupportGatewayPort8080, features.SupportHTTPRouteParentRefPort, features.SupportHTTPRouteDestinationPortMatching,
		features.SupportHTTPRouteMethodMatching, features.SupportHTTPRouteQueryParamMatching,
		features.SupportHTTPRouteNamedRouteRule, features.SupportGRPCRouteNamedRouteRule,
		features.SupportHTTPRouteBackendRequestHeaderModification, features.SupportHTTPRouteResponseHeaderModification,
		features.SupportHTTPRouteHostRewrite, features.SupportHTTPRoutePathRewrite,
		features.SupportHTTPRoutePathRedirect, features.SupportHTTPRoutePortRedirect, features.SupportHTTPRouteSchemeRedirect,
		features.SupportHTTPRoute303RedirectStatusCode, features.SupportHTTPRoute307RedirectStatusCode, features.SupportHTTPRoute308RedirectStatusCode,
		features.SupportHTTPRouteRequestTimeout, features.SupportHTTPRouteBackendTimeout,
		features.SupportHTTPRouteBackendProtocolH2C, features.SupportHTTPRouteBackendProtocolWebSocket,
	}
	slices.Sort(names) // as the API demands
	for _, name := range names {
		list = append(list, api.SupportedFeature{Name: api.FeatureName(name)})
	}
	return list
}
