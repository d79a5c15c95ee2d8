package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/idem/idem"
)

var initialRetryDelay = 500 * time.Millisecond // a variable so that tests can shorten it

// A summary counts the addresses of a list by outcome.
type summary struct{ sent, inDoubt, unsent int }

func summarize(recipients []recipient, h history) summary {
	var counts summary
	for _, to := range recipients {
		switch address := h[normalizeAddress(to.address)]; {
		case address.isSent:
			counts.sent++
		case address.isUnsent():
			counts.unsent++
		default:
			counts.inDoubt++
		}
	}
	return counts
}

func sendToList(ctx context.Context, opts *options) (exitCode int, err error) {
	msg, messageErr := parseFile(opts.messagePath, parseMessage)
	parsed, listErr := parseFile(opts.listPath, func(text string) (list, error) { return parseList(text, opts.column) })
	if err := errors.Join(messageErr, listErr); err != nil {
		return exitInvalidInput, err
	}
	for _, lineNumber := range parsed.skippedLines {
		fmt.Fprintf(os.Stderr, "%s: skipping line %d, which has no address\n", opts.listPath, lineNumber)
	}
	db, err := idem.Open(opts.dbPath)
	if err != nil {
		return exitInvalidInput, err
	}
	defer db.Close()
	opts.sender.MaxConnections = opts.workerCount
	defer opts.sender.CloseIdleConnections()
	m := &mailing{
		sender:      &opts.sender,
		message:     msg,
		recipients:  parsed.recipients,
		workerCount: opts.workerCount,
		rateLimit:   opts.rateLimit,
		retryDelay:  initialRetryDelay,
	}
	if err := m.open(ctx, db); err != nil {
		return exitInvalidInput, err
	}
	past, err := loadHistory(ctx, m.scope)
	if err != nil {
		return exitUnsent, err
	}
	stopErr := sendWithProgress(ctx, m, past)
	exitCode, err = printOutcomes(context.WithoutCancel(ctx), m, past, opts.dbPath)
	if exitCode == exitUnsent {
		err = errors.Join(stopErr, err)
	}
	return exitCode, err
}

// sendWithProgress sends to the unsent recipients of m. The error is the reason why it stopped early.
func sendWithProgress(ctx context.Context, m *mailing, past history) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if err := m.enqueueUnsent(ctx, past); err != nil {
		return err
	}
	if err := m.outbox.RetryNow(ctx); err != nil { // ends the backoff that an earlier run has left
		return err
	}
	display := &progress{
		stop:          stop,
		startTime:     time.Now(),
		lastPrintTime: time.Now(),
		workerCount:   m.workerCount,
		totalCount:    len(m.recipients),
		earlierCount:  len(m.recipients) - summarize(m.recipients, past).unsent,
	}
	m.onAttempt = display.recordAttempt
	err := m.outbox.Drain(ctx)
	display.print()
	return cmp.Or(context.Cause(ctx), err)
}

// printOutcomes prints the state of m after a run that started with the history past.
func printOutcomes(ctx context.Context, m *mailing, past history, dbPath string) (exitCode int, err error) {
	current, historyErr := loadHistory(ctx, m.scope)
	inDoubt, listErr := listInDoubt(ctx, m.scope)
	if err := cmp.Or(historyErr, listErr); err != nil {
		return exitUnsent, err
	}
	for _, to := range m.recipients {
		if h := current[normalizeAddress(to.address)]; h.isUnsent() && h.lastError != "" {
			fmt.Printf("not sent: %s: %s\n", to.address, h.lastError)
		}
	}
	counts := summarize(m.recipients, current)
	earlierCount := summarize(m.recipients, past).sent
	fmt.Printf("%d addresses: %d sent now, %d sent earlier, %d in doubt, %d not sent\n",
		len(m.recipients), counts.sent-earlierCount, earlierCount, counts.inDoubt, counts.unsent)
	for _, record := range inDoubt {
		fmt.Printf("in doubt: %s, Message-ID %s\n", record.Note, m.message.formatMessageID(record.Token))
	}
	if len(inDoubt) > 0 {
		fmt.Printf("Search the server's log for each Message-ID, then run\n"+
			"  mailer -db %[1]q -arrived ADDRESS   if the server accepted the message\n"+
			"  mailer -db %[1]q -lost ADDRESS      if it did not, and send again\n", dbPath)
	}
	switch {
	case counts.unsent > 0:
		return exitUnsent, errors.New("run the same command again to retry those not sent")
	case len(inDoubt) > 0:
		return exitInDoubt, nil
	}
	return exitOK, nil
}
