package main

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

type speed struct{ perSecond, p99Milliseconds float64 }

// oneRound is a condition for load that holds for a few seconds from now.
func oneRound() func(int) bool {
	end := time.Now().Add(4 * time.Second)
	return func(int) bool { return time.Now().Before(end) }
}

func upTo(count int) func(int) bool { return func(serial int) bool { return serial < count } }

// load has every client call without pause while more holds. Calls are
// numbered from 0. Any failure voids the figures.
func load[Client any](clients []Client, more func(serial int) bool, call func(c Client, serial int) error) (speed, error) {
	var (
		calling sync.WaitGroup
		serials atomic.Int64
	)
	times, errs := make([][]time.Duration, len(clients)), make([]error, len(clients))
	began := time.Now()
	for i, client := range clients {
		calling.Go(func() {
			for errs[i] == nil {
				serial, sent := int(serials.Add(1)-1), time.Now()
				if !more(serial) {
					return
				}
				errs[i] = call(client, serial)
				times[i] = append(times[i], time.Since(sent))
			}
		})
	}
	calling.Wait()
	elapsed, all := time.Since(began), slices.Sorted(slices.Values(slices.Concat(times...)))
	if len(all) == 0 {
		return speed{}, errors.New("no call was made")
	}
	return speed{float64(len(all)) / elapsed.Seconds(), 1000 * all[len(all)*99/100].Seconds()}, errors.Join(errs...)
}
