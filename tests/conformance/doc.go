// Package conformance runs upstream's e2e tests against Skerry. See
// docs/conformance.md.
package conformance
