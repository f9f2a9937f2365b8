package main

import (
	"context"
	"errors"
	"time"

	"skerry/tests/harness"
)

// reconnect counts what the agent spends to resume after an outage that it has noticed.
func (f *fleet) reconnect(ctx context.Context) error {
	const window = 10 * time.Second
	if err := errors.Join(f.agent.SetCut(true), f.awaitLinkLoss(ctx)); err != nil {
		return err
	}
	used, err := f.countTraffic(func() error { return errors.Join(f.agent.SetCut(false), sleep(ctx, window)) })
	if err != nil {
		return err
	}
	if f.agent.run(ctx, f.binary, "status") != nil {
		return errors.New("the agent did not reconnect within the window, so the count would be too low")
	}
	f.record(agentReconnect, float64(used.withServer)/1024)
	return nil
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
func (f *fleet) bootOffline(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	if err := f.agent.SetCut(true); err != nil {
		return err
	}
	for range f.rounds {
		if err := errors.Join(f.agent.PowerCut(), f.agent.Boot()); err != nil {
			return err
		}
		began := time.Now()
		if err := f.agent.launch(f.binary, "agent"); err != nil {
			return err
		}
		if err := poll(ctx, "the Service", func() error { return callService(ctx, f.agent, f.serviceURL, 100*time.Millisecond) }); err != nil {
			return err
		}
		f.record(agentOffline, time.Since(began).Seconds())
	}
	return nil
}
