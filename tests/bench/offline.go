package main

import (
	"context"
	"errors"
	"log"
	"time"

	"skerry/tests/harness"
)

// reconnect counts what the agent spends to resume after an outage that it has noticed.
func (f *fleet) reconnect(ctx context.Context) ([]figure, error) {
	const window = 10 * time.Second
	if err := errors.Join(f.agent.SetCut(true), f.awaitLinkLoss(ctx)); err != nil {
		return nil, err
	}
	used, err := f.countTraffic(func() error { return errors.Join(f.agent.SetCut(false), sleep(ctx, window)) })
	if err != nil {
		return nil, err
	}
	if f.agent.run(ctx, f.binary, "status") != nil {
		return nil, errors.New("the agent did not reconnect within the window, so the count would be too low")
	}
	return []figure{{"One reconnect, KiB", float64(used.withServer) / 1024, 0}}, nil
}

// awaitLinkLoss goes by the exit code of `skerry status`.
func (f *fleet) awaitLinkLoss(ctx context.Context) error {
	for deadline := time.Now().Add(harness.Patience); f.agent.run(ctx, f.binary, "status") == nil; {
		if time.Now().After(deadline) {
			return errors.New("the agent did not notice the cut")
		}
		if err := sleep(ctx, time.Second); err != nil {
			return err
		}
	}
	return nil
}

// bootOffline times the agent's return from power cuts while it is cut off.
func (f *fleet) bootOffline(ctx context.Context) ([]figure, error) {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	if err := f.agent.SetCut(true); err != nil {
		return nil, err
	}
	var boots []time.Duration
	for range f.starts {
		if err := errors.Join(f.agent.PowerCut(), f.agent.Boot()); err != nil {
			return nil, err
		}
		began := time.Now()
		if err := f.agent.launch(f.binary, "agent"); err != nil {
			return nil, err
		}
		if err := poll(ctx, "the Service", func() error { return callService(ctx, f.agent, f.serviceURL, 100*time.Millisecond) }); err != nil {
			return nil, err
		}
		boots = append(boots, time.Since(began))
		log.Printf("agent: offline, the Service answered after %.2f s", time.Since(began).Seconds())
	}
	return []figure{{"Offline boot to a Service answering, s", medianSeconds(boots), 5}}, nil
}
