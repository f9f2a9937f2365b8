package addon

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// Election picks the one server that runs the add-ons' controllers.
type Election struct {
	Leases coordinationclient.LeasesGetter
	Name   string

	terms []chan context.Context
}

// Whenever returns a controller that works only while this server leads. Call it before Run.
func (e *Election) Whenever(run Run) Run {
	terms := make(chan context.Context)
	e.terms = append(e.terms, terms)
	return func(ctx context.Context, report func(error)) error {
		for {
			report(nil)
			select {
			case <-ctx.Done():
				return nil
			case term := <-terms:
				leading, stop := context.WithCancel(ctx)
				context.AfterFunc(term, stop)
				if err := run(leading, report); leading.Err() == nil {
					return err
				}
			}
		}
	}
}

// Run stands for election until ctx ends, with upstream's usual timing.
func (e *Election) Run(ctx context.Context, report func(error)) error {
	report(nil)
	for ctx.Err() == nil {
		elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
			Lock: &resourcelock.LeaseLock{
				LeaseMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "skerry-add-ons"},
				Client:    e.Leases, LockConfig: resourcelock.ResourceLockConfig{Identity: e.Name},
			},
			LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
			Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: e.announce, OnStoppedLeading: func() {}},
		})
		if err != nil {
			return err
		}
		elector.Run(ctx)
	}
	return nil
}

func (e *Election) announce(term context.Context) {
	for _, terms := range e.terms {
		go func() {
			select {
			case terms <- term:
			case <-term.Done():
			}
		}()
	}
}
