package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/examples/internal/smtpd"
	"github.com/idem/idem/idemsmtp"
)

const (
	demoMessage     = "From: Welcome <hello@example.com>\nSubject: Welcome\n\nYou get this once.\n"
	demoCallerCount = 3
	demoRoundCount  = 2
	demoRetryDelay  = 20 * time.Millisecond
)

// A demoCase is an address, and the fault that the server injects into the first attempts to send to it.
type demoCase struct {
	address     string
	description string
	phase       smtpd.Phase
	fault       error
	faultCount  int
}

var demoCases = []demoCase{
	{address: "one@example.com", description: "accepts the message"},
	{"two@example.com", "rejects the recipient twice (450)", smtpd.Rcpt, smtpd.NewRejection(450), 2},
	{"three@example.com", "disconnects at the recipient once", smtpd.Rcpt, smtpd.ErrDisconnect, 1},
	{"four@example.com", "rejects the message once (451 4.7.1)", smtpd.Received, smtpd.NewRejection(451), 1},
	{"five@example.com", "accepts it, disconnects before replying", smtpd.Stored, smtpd.ErrDisconnect, 1},
	{"six@example.com", "accepts it, disconnects after replying", smtpd.Replied, smtpd.ErrDisconnect, 1},
	{"seven@example.com", "accepts it, reports a failure (451 4.3.0)", smtpd.Stored, smtpd.NewFailure(451), 1},
}

// A demoServer injects the faults of demoCases, and counts the attempts for each address.
type demoServer struct {
	*smtpd.Server
	mu            sync.Mutex
	attemptCounts map[string]int
}

func startDemoServer() (*demoServer, error) {
	server := &demoServer{attemptCounts: map[string]int{}}
	var err error
	server.Server, err = smtpd.Start(server.selectFault)
	return server, err
}

func (s *demoServer) selectFault(phase smtpd.Phase, address string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if phase == smtpd.Rcpt {
		s.attemptCounts[address]++
	}
	for _, c := range demoCases {
		if c.address == address && c.phase == phase && s.attemptCounts[address] <= c.faultCount {
			return c.fault
		}
	}
	return nil
}

func runDemo(ctx context.Context) error {
	server, err := startDemoServer()
	if err != nil {
		return err
	}
	defer server.Close()
	dir, err := os.MkdirTemp("", "mailer")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	db, err := idem.Open(filepath.Join(dir, "demo.db"))
	if err != nil {
		return err
	}
	defer db.Close()
	msg, err := parseMessage(demoMessage)
	if err != nil {
		return err
	}
	m := &mailing{
		sender:     &idemsmtp.Sender{Addr: server.Addr},
		message:    msg,
		retryDelay: demoRetryDelay,
		onAttempt:  func(recipient, error) {},
	}
	defer m.sender.CloseIdleConnections()
	for _, c := range demoCases {
		m.recipients = append(m.recipients, recipient{address: c.address})
	}
	if err := m.open(ctx, db); err != nil {
		return err
	}

	fmt.Printf("Sending to %d addresses, each requested by %d concurrent callers, through an unreliable server.\n",
		len(demoCases), demoCallerCount)
	if err := sendDuplicates(ctx, m); err != nil {
		return err
	}
	if err := server.resolveInDoubt(ctx, m); err != nil {
		return err
	}
	fmt.Print("Sending to all of them again.\n\n")
	if err := sendDuplicates(ctx, m); err != nil {
		return err
	}
	return server.printReport()
}

// sendDuplicates enqueues every address from demoCallerCount concurrent callers, and then sends. The callers
// pass an empty history, so that only the idempotency keys prevent duplicates.
func sendDuplicates(ctx context.Context, m *mailing) error {
	errs := make([]error, demoCallerCount)
	var callers sync.WaitGroup
	for index := range errs {
		callers.Go(func() { errs[index] = m.enqueueUnsent(ctx, history{}) })
	}
	callers.Wait()
	return errors.Join(errors.Join(errs...), m.outbox.Drain(ctx))
}

// resolveInDoubt searches the server for each message in doubt, as an operator would search its log.
func (s *demoServer) resolveInDoubt(ctx context.Context, m *mailing) error {
	records, err := listInDoubt(ctx, m.scope)
	if err != nil {
		return err
	}
	for _, record := range records {
		address := record.Note
		messageID := m.message.formatMessageID(record.Token)
		arrived := strings.Contains(strings.Join(s.Inbox(address), ""), messageID)
		if err := resolveRecord(ctx, record, arrived); err != nil {
			return err
		}
		fmt.Printf("%s is in doubt, so it was not sent again.\n", address)
		fmt.Printf("  Message-ID %s found at the server: %t. Resolved.\n", messageID, arrived)
	}
	return nil
}

// printReport prints a row for each address. It returns an error unless each received exactly one message.
func (s *demoServer) printReport() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "address\trequests\tattempts\treceived\tthe server")
	var errs []error
	for _, c := range demoCases {
		receivedCount := len(s.Inbox(c.address))
		if receivedCount != 1 {
			errs = append(errs, fmt.Errorf("%s received %d messages; expected 1", c.address, receivedCount))
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%s\n",
			c.address, demoRoundCount*demoCallerCount, s.attemptCounts[c.address], receivedCount, c.description)
	}
	if err := errors.Join(table.Flush(), errors.Join(errs...)); err != nil {
		return err
	}
	fmt.Println("\nEvery address received exactly one message. To send real mail, see -h.")
	return nil
}
