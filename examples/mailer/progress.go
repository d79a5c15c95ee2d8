package main

import (
	"context"
	"errors"
	"fmt"
	"net/textproto"
	"os"
	"sync"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsmtp"
)

// An outbox would wait out an outage of any length, so either of these limits ends a run.
const (
	outageFailureCount    = 16 // failures in a row until an outbox backs off; a run allows one more per worker
	maxAttemptsPerAddress = 3  // on average over the remaining addresses, since any address has finished
)

// A progress displays the attempts of a run, and stops the run if the server remains unusable.
type progress struct {
	stop         context.CancelCauseFunc
	startTime    time.Time
	workerCount  int
	totalCount   int
	earlierCount int // finished before this run

	mu                  sync.Mutex
	finishedCount       int // in this run
	consecutiveFailures int
	notDoneCount        int // attempts since finishedCount has changed
	lastPrintTime       time.Time
}

func (p *progress) recordAttempt(to recipient, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	isUndeliverable := errors.Is(err, idemsmtp.ErrUndeliverable)
	if isUndeliverable {
		fmt.Printf("not sent: %s: %v\n", to.address, err)
	}
	p.notDoneCount++
	if isUndeliverable || !errors.Is(err, idem.ErrNotDone) {
		p.finishedCount++
		p.notDoneCount = 0
	}
	if time.Since(p.lastPrintTime) >= time.Second {
		p.print()
	}

	p.consecutiveFailures++
	remainingCount := p.totalCount - p.earlierCount - p.finishedCount
	switch {
	case err == nil || isUndeliverable:
		p.consecutiveFailures = 0
	case isAuthenticationError(err): // more failed logins could lock the account
		p.stop(fmt.Errorf("stopped: authentication failed; check -user and SMTP_PASSWORD: %w", err))
	case p.consecutiveFailures == outageFailureCount+p.workerCount,
		remainingCount > 0 && p.notDoneCount == maxAttemptsPerAddress*remainingCount:
		p.stop(fmt.Errorf("stopped after %d failures in a row, the last: %w", p.consecutiveFailures, err))
	}
}

func isAuthenticationError(err error) bool {
	reply, ok := errors.AsType[*textproto.Error](err)
	return ok && (reply.Code == 530 || reply.Code == 534 || reply.Code == 535)
}

func (p *progress) print() {
	fmt.Fprintln(os.Stderr, p.format(time.Since(p.startTime)))
	p.lastPrintTime = time.Now()
}

func (p *progress) format(elapsed time.Duration) string {
	doneCount := p.earlierCount + p.finishedCount
	text := fmt.Sprintf("%d of %d", doneCount, p.totalCount)
	if p.finishedCount == 0 {
		return text
	}
	remaining := elapsed / time.Duration(p.finishedCount) * time.Duration(p.totalCount-doneCount)
	rate := float64(p.finishedCount) / elapsed.Seconds()
	return fmt.Sprintf("%s, %.1f per second, %v remaining", text, rate, remaining.Round(time.Second))
}
