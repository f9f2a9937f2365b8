// Package vm tests Skerry on emulated machines: what namespaces on one kernel
// cannot show. `make test-vm` builds the guests and a release, and runs it.
package vm
