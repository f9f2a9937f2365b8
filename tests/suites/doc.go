// Package suites runs the Gateway API's conformance suite and cri-tools' critest
// against Skerry. See docs/conformance.md.
package suites
