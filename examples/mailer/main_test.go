package main

import (
	"os"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem/idem/examples/internal/smtpd"
	"github.com/idem/idem/internal/testsupport/assert"
)

func TestMailerResumesAfterKillWithoutDuplicates(t *testing.T) {
	// The server blocks one session after storing its message, and another before.
	blockingPhases := map[string]smtpd.Phase{"r499@example.com": smtpd.Stored, "r500@example.com": smtpd.Rcpt}
	var blocked sync.WaitGroup
	blocked.Add(len(blockingPhases))
	var killed atomic.Bool
	unblock := make(chan struct{})
	f := newFixture(t, 1000, func(phase smtpd.Phase, address string) error {
		if blockingPhase, ok := blockingPhases[address]; ok && blockingPhase == phase && !killed.Load() {
			blocked.Done()
			<-unblock
		}
		return nil
	})
	cmd, _ := f.startMailer(f.buildSendArgs())
	blocked.Wait()
	assert.NoError(t, cmd.Process.Kill())
	if cmd.Wait() == nil {
		t.Fatal("the mailer exited before it was killed")
	}
	killed.Store(true)
	close(unblock)

	output := f.runMailer(f.buildSendArgs(), exitInDoubt,
		"1000 of 1000", " 0 not sent", "in doubt: r499@", "in doubt: r500@")
	matches := regexp.MustCompile(`in doubt: (\S+), Message-ID (\S+)`).FindAllStringSubmatch(output, -1)
	if len(matches) > 4 {
		t.Errorf("%d messages are in doubt, expected at most one for each of 4 workers:\n%s", len(matches), output)
	}
	resolveArgs := []string{"-db", "news.db"}
	for _, match := range matches {
		address, messageID := match[1], match[2]
		resolveFlag := "-lost"
		if strings.Contains(strings.Join(f.server.Inbox(address), ""), "Message-ID: "+messageID) {
			resolveFlag = "-arrived"
		}
		resolveArgs = append(resolveArgs, resolveFlag, strings.ToUpper(address))
	}
	f.runMailer(resolveArgs, exitOK, "resolved: r499@")
	f.runMailer(f.buildSendArgs(), exitOK)
	f.assertMessagesPerAddress(1)
	f.runMailer([]string{"-db", "news.db", "-lost", "r499@example.com"}, exitInvalidInput, errNotInDoubt.Error())
	f.runMailer(f.buildSendArgs(), exitOK, "0 sent now, 1000 sent earlier")
}

func TestMailerDoesNotResendAfterServerFailureAtFinalDot(t *testing.T) {
	faults := map[string]error{"r0@example.com": smtpd.NewFailure(421), "r1@example.com": smtpd.NewFailure(451)}
	f := newFixture(t, 3, func(phase smtpd.Phase, address string) error {
		if phase == smtpd.Stored {
			return faults[address]
		}
		return nil
	})
	for range 2 {
		f.runMailer(f.buildSendArgs(), exitInDoubt, "2 in doubt", "in doubt: r0@", "in doubt: r1@")
	}
	f.assertMessagesPerAddress(1)
}

func TestMailerRetriesPermanentRejectionsOnlyInNextRun(t *testing.T) {
	var rcptCount atomic.Int32
	f := newFixture(t, 30, func(phase smtpd.Phase, _ string) error {
		if phase == smtpd.Rcpt && rcptCount.Add(1) <= 20 {
			return smtpd.NewRejection(550)
		}
		return nil
	})
	f.runMailer(f.buildSendArgs(), exitUnsent, "not sent: r0@example.com", "550", "10 sent now", "20 not sent")
	f.runMailer(f.buildSendArgs(), exitOK, "20 sent now, 10 sent earlier")
	f.assertMessagesPerAddress(1)
}

func TestMailerLimitsAttemptsAfterTransientRejections(t *testing.T) {
	var rcptCount atomic.Int32
	f := newFixture(t, 1, func(phase smtpd.Phase, _ string) error {
		if phase != smtpd.Rcpt {
			return nil
		}
		rcptCount.Add(1)
		return smtpd.NewRejection(450)
	})
	f.retryDelay = shortRetryDelay
	f.runMailer(f.buildSendArgs(), exitUnsent, "not sent: r0@example.com", "450")
	assert.Equal(t, rcptCount.Load(), 3)
}

func TestMailerStopsAfterConsecutiveFailures(t *testing.T) {
	f := newFixture(t, 100, func(phase smtpd.Phase, _ string) error {
		if phase == smtpd.Stored {
			return smtpd.ErrDisconnect
		}
		return nil
	})
	f.retryDelay = shortRetryDelay
	f.runMailer(f.buildSendArgs(), exitUnsent, "stopped after 20 failures")
	assert.Equal(t, len(f.server.Inbox("r50@example.com")), 0)
}

func TestMailerStopsAfterAuthenticationFailure(t *testing.T) {
	var failedLoginCount atomic.Int32
	f := newFixture(t, 20, func(phase smtpd.Phase, credentials string) error {
		if phase == smtpd.Auth && credentials != "shop:right" {
			failedLoginCount.Add(1)
			return smtpd.NewRejection(535)
		}
		return nil
	})
	args := f.buildSendArgs("-user", "shop", "-workers", "1")
	f.runMailer(args, exitInvalidInput, "SMTP_PASSWORD")

	f.password = "wrong"
	f.runMailer(args, exitUnsent, "535", "SMTP_PASSWORD")
	if count := failedLoginCount.Load(); count > 2 {
		t.Errorf("got %d failed logins, expected at most 2", count)
	}

	f.password = "right"
	f.runMailer(args, exitOK)
	f.assertMessagesPerAddress(1)
}

func TestMailerInterruptLeavesNoKeyInDoubt(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot send an interrupt")
	}
	process := make(chan *os.Process, 1)
	f := newFixture(t, 200, func(phase smtpd.Phase, address string) error {
		if phase == smtpd.Stored && address == "r10@example.com" {
			return (<-process).Signal(os.Interrupt)
		}
		return nil
	})
	cmd, output := f.startMailer(f.buildSendArgs())
	process <- cmd.Process
	_ = cmd.Wait() // the exit code is checked below
	assert.Equal(t, cmd.ProcessState.ExitCode(), exitUnsent)
	assert.Contains(t, output.String(), " 0 in doubt")

	f.runMailer(f.buildSendArgs(), exitOK)
	f.assertMessagesPerAddress(1)
}

func TestMailerRejectsEditedMessageButNotResavedOne(t *testing.T) {
	f := newFixture(t, 3, noFault)
	f.runMailer(f.buildSendArgs(), exitOK)
	f.writeFile("news.txt", "\ufeff"+strings.ReplaceAll(demoMessage, "\n", "\r\n"))
	f.runMailer(f.buildSendArgs(), exitOK, "3 sent earlier")
	f.writeFile("news.txt", demoMessage+"And this.")
	f.runMailer(f.buildSendArgs(), exitInvalidInput, "another message")
	f.assertMessagesPerAddress(1)
}

func TestMailerSendsNothingOnInvalidInput(t *testing.T) {
	f := newFixture(t, 3, noFault)
	f.writeFile("typo.txt", "r0@example.com\nr1.example.com\n")
	for expectedCause, args := range map[string][]string{
		"typo.txt: line 2":  f.buildSendArgs("-list", "typo.txt"),
		"list.txt: no text": f.buildSendArgs("-message", "list.txt"),
		"absent.txt":        f.buildSendArgs("-list", "absent.txt"),
		"needs -db":         f.buildSendArgs("-db", ""),
		"-workers":          f.buildSendArgs("-workers", "0"),
		"-rate":             f.buildSendArgs("-rate", "-1"),
		"host:port":         f.buildSendArgs("-server", "localhost"),
		"unexpected":        f.buildSendArgs("extra"),
		"separate command":  f.buildSendArgs("-lost", "r0@example.com"),
		"absent.db":         {"-db", "absent.db", "-lost", "r0@example.com"},
	} {
		f.runMailer(args, exitInvalidInput, expectedCause)
	}
	f.assertMessagesPerAddress(0)
}

func TestMailerSkipsEnqueuedAddressOnlyWhileItIsNotListed(t *testing.T) {
	var isAvailable atomic.Bool
	f := newFixture(t, 2, func(smtpd.Phase, string) error {
		if !isAvailable.Load() {
			return smtpd.NewRejection(450)
		}
		return nil
	})
	f.retryDelay = shortRetryDelay
	f.runMailer(f.buildSendArgs(), exitUnsent, "2 not sent")
	isAvailable.Store(true)
	f.writeFile("shorter.txt", "r0@example.com")
	f.runMailer(f.buildSendArgs("-list", "shorter.txt"), exitOK, "1 sent now")
	assert.Equal(t, len(f.server.Inbox("r1@example.com")), 0)
	f.runMailer(f.buildSendArgs(), exitOK, "1 sent now, 1 sent earlier")
	f.assertMessagesPerAddress(1)
}

func TestMailerLimitsRate(t *testing.T) {
	f := newFixture(t, 11, noFault)
	startTime := time.Now()
	f.runMailer(f.buildSendArgs("-rate", "10"), exitOK, "11 of 11, ", " per second, 0s remaining")
	if elapsed := time.Since(startTime); elapsed < time.Second {
		t.Errorf("11 messages took %v, expected at least 1s", elapsed)
	}
}

func TestMailerSendsAllThroughServerThatLimitsSubmissions(t *testing.T) {
	var activeCount atomic.Int32
	f := newFixture(t, 40, func(phase smtpd.Phase, _ string) error {
		switch {
		case phase == smtpd.Mail && activeCount.Add(1) > 3:
			activeCount.Add(-1)
			return smtpd.NewRejection(451)
		case phase == smtpd.Stored:
			time.Sleep(20 * time.Millisecond) // the latency that makes submissions overlap
			activeCount.Add(-1)
		}
		return nil
	})
	for _, workerCount := range []string{"4", "16"} {
		f.runMailer(f.buildSendArgs("-workers", workerCount, "-db", workerCount+".db"), exitOK, "40 sent now")
	}
	f.assertMessagesPerAddress(2)
}

func TestMailerBacksOffAndStopsIfEveryRecipientIsDeferred(t *testing.T) {
	var rcptCount atomic.Int32
	f := newFixture(t, 55, func(phase smtpd.Phase, _ string) error {
		if phase != smtpd.Rcpt {
			return nil
		}
		rcptCount.Add(1)
		return smtpd.NewRejection(451)
	})
	f.retryDelay = shortRetryDelay
	f.runMailer(f.buildSendArgs(), exitUnsent, "stopped after 20 failures", "55 not sent")
	if count := rcptCount.Load(); count > 24 {
		t.Errorf("got %d RCPT commands, expected at most 24", count)
	}
}
