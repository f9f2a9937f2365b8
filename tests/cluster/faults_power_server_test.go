package cluster

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"skerry/internal/paths"
	"skerry/tests/harness"
)

func dialDatastore(t *testing.T, h *harness.Host) *clientv3.Client {
	t.Helper()
	store, err := clientv3.New(clientv3.Config{Endpoints: []string{"unix://" + h.Path(paths.DatastoreSocket)}, Logger: zap.NewNop()})
	harness.Must(t, err)
	return store
}

func cutCompactions(t *testing.T, x *cutter, flags ...string) {
	c := harness.StartCluster(t, harness.NewHost(t), flags...)
	for x.more() {
		if compactAmidCut(t, x, c, slices.Contains(flags, "--cluster-init")) {
			c = x.restart(t, c.Host, flags...)
		}
	}
}

// compactAmidCut asks for a compaction as the API server does, of enough history for the file to shrink.
func compactAmidCut(t *testing.T, x *cutter, c *harness.Cluster, defragment bool) bool {
	store := dialDatastore(t, c.Host)
	defer store.Close()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	key, value, revision := "/history/"+rand.Text(), strings.Repeat("x", 200_000), int64(0)
	for range 50 {
		txn := store.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", revision)).Then(clientv3.OpPut(key, value))
		if revision != 0 {
			txn = txn.Else(clientv3.OpGet(key)) // the form that kine knows as an update
		}
		put, err := txn.Commit()
		harness.Must(t, err)
		revision = put.Header.Revision
	}
	return x.amidWrites(t, c, "compaction", func() func() bool {
		outcome := make(chan error, 1)
		go func() {
			_, err := store.Compact(ctx, revision, clientv3.WithCompactPhysical())
			if err == nil && defragment {
				_, err = store.Defragment(ctx, store.Endpoints()[0])
			}
			outcome <- err
		}()
		return func() bool {
			select {
			case err := <-outcome:
				harness.Must(t, err)
				if _, err := store.Get(ctx, key, clientv3.WithRev(revision-10)); err == nil {
					t.Fatal("the history is still there")
				}
				return true
			default:
				return false
			}
		}
	})
}

func cutSnapshots(t *testing.T, x *cutter) {
	c := harness.StartCluster(t, harness.NewHost(t), noNode)
	for range 10 {
		_, err := createConfigMap(t.Context(), c, strings.Repeat("x", 500_000))
		harness.Must(t, err)
	}
	var saved, verified []string
	for round := 1; x.more(); round++ {
		var command *harness.Process
		if !x.amidWrites(t, c, "snapshot", func() func() bool {
			command = c.Start(t, "skerry", "snapshot", "save", fmt.Sprint("--name=round", round))
			return succeeded(t, command)
		}) {
			words := strings.Fields(command.Log(t))
			saved = append(saved, words[len(words)-1])
			continue
		}
		c = x.restart(t, c.Host, noNode)
		listed := listSnapshots(t, c.Host)
		expectText(t, strings.Join(listed, "\n"), saved...)
		for _, file := range listed {
			if !slices.Contains(verified, file) {
				runSnapshot(t, c.Host, "verify", file)
			}
		}
		verified = listed
	}
}

// A rotation is a command, and a way to see what it replaces.
type rotation struct {
	command string
	current func(*testing.T, *harness.Cluster) string
}

func inFile(path string) func(*testing.T, *harness.Cluster) string {
	return func(t *testing.T, c *harness.Cluster) string { return c.ReadFile(t, path) }
}

func cutRotations(t *testing.T, x *cutter) {
	c := harness.StartCluster(t, harness.NewHost(t), noNode)
	edge := c.AddAgent(t, c.LAN.NewHost(t, "edge"))
	secrets := createHiddenSecrets(t, c, 20)
	rotations := []rotation{
		{"secrets-encrypt rotate-keys", func(t *testing.T, c *harness.Cluster) string {
			key := waitForEncryption(t, c, "aescbc", "done")
			expectStoredWith(t, c, key.prefix())
			return key.ActiveKey
		}},
		{"certificate rotate", inFile(harness.Kubeconfig)},
		{"token rotate", func(t *testing.T, c *harness.Cluster) string { return secretOf(c.Token(t)) }},
		{"certificate rotate-ca", inFile(serverTLSDir + "client-ca.crt")},
	}
	replaced := map[string]bool{}
	for x.more() {
		r := rotations[x.made%len(rotations)]
		before, kubeconfig := r.current(t, c), c.ReadFile(t, harness.Kubeconfig)
		var command *harness.Process
		cut := x.amidWrites(t, c, r.command, func() func() bool {
			command = c.Start(t, "skerry", strings.Fields(r.command)...)
			// New CAs are taken up after the command has ended.
			return func() bool {
				return succeeded(t, command)() && (!strings.HasSuffix(r.command, "-ca") || c.ReadFile(t, harness.Kubeconfig) != kubeconfig)
			}
		})
		if command.Wait(t) == 0 {
			replaced[before] = true
		}
		if cut {
			c = x.restart(t, c.Host, noNode)
		} else {
			c = reconnect(t, c.Host, c.Server)
		}
		for _, r := range rotations {
			if replaced[r.current(t, c)] {
				t.Fatalf("what `skerry %s` replaced is in use", r.command)
			}
		}
		expectHiddenSecrets(t, c, secrets)
	}
	waitForTrust(t, c, edge.Host)
	expectWorkingNode(t, c, edge.Host)
	c.AddAgent(t, c.LAN.NewHost(t, "new")) // with the token of the file
	runSnapshot(t, c.Host, "verify", saveSnapshot(t, c.Host), "--token", c.Token(t))
}
