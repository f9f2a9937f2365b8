package join

import (
	"context"
	"crypto/sha256"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/utils/lru"

	"skerry/internal/supervise"
	"skerry/internal/wire"
)

const (
	// A source may try this many wrong tokens at once, and then one a second.
	guessBurst = 10
	// queueTime is how long a join waits for its source's turn.
	queueTime = 10 * time.Second
	// remembered bounds the sources and the wrong tokens that are tracked.
	remembered = 4096
)

// limiter slows the guessing of tokens. Right ones cost nothing, and wrong
// ones hold up only their own source. Many devices may share one address, so a
// device that repeats its wrong token is not guessing, and holds up no other.
type limiter struct {
	mu      sync.Mutex // makes finding or adding a source one step
	sources *lru.Cache // of netip.Prefix to *source
	wrong   *lru.Cache // of a token's hash to *rate.Limiter
}

type source struct {
	turn    chan struct{}
	guesses *rate.Limiter
}

func newLimiter() *limiter { return &limiter{sources: lru.New(remembered), wrong: lru.New(remembered)} }

func tooMany() error {
	return wire.Refusef(wire.Busy, "correct the token on whichever machine has a wrong one; this one tries again", "too many failed joins from this address")
}

// try calls accepts when the source may, and returns its verdict.
func (l *limiter) try(ctx context.Context, from netip.Addr, secret string, accepts func() (bool, error)) (bool, error) {
	hash := sha256.Sum256([]byte(secret))
	if repeats, seen := l.wrong.Get(hash); seen {
		// It is checked again, because the token may have been created since.
		if !repeats.(*rate.Limiter).Allow() {
			return false, tooMany()
		}
		ok, err := accepts()
		if ok {
			l.wrong.Remove(hash)
		}
		return ok, err
	}

	s := l.source(from)
	ctx, cancel := context.WithTimeout(ctx, queueTime)
	defer cancel()
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return false, tooMany()
	}
	if owed := 1 - s.guesses.Tokens(); owed > 0 && !supervise.Sleep(ctx, time.Duration(owed*float64(time.Second))) {
		return false, tooMany()
	}
	ok, err := accepts()
	if !ok && err == nil {
		s.guesses.Reserve()
		l.wrong.Add(hash, rate.NewLimiter(1, guessBurst))
	}
	return ok, err
}

func (l *limiter) source(ip netip.Addr) *source {
	// One IPv6 host often has a whole /64.
	network, _ := ip.Unmap().Prefix(min(ip.Unmap().BitLen(), 64))
	l.mu.Lock()
	defer l.mu.Unlock()
	if s, ok := l.sources.Get(network); ok {
		return s.(*source)
	}
	s := &source{turn: make(chan struct{}, 1), guesses: rate.NewLimiter(1, guessBurst)}
	l.sources.Add(network, s)
	return s
}
