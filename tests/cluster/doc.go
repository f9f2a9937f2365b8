// Package cluster tests Skerry's promises through the real binary, on hosts
// that package harness makes. Run it with `make test`.
package cluster
