// Mailer sends one message to each address on a list at most once, even if it is
// killed and restarted.
//
// With no arguments it runs a demonstration against a built-in mail server.
// "mailer -h" shows how to send real mail.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/idem/idem/idemsmtp"
)

const usage = `Usage:
  mailer
        run a demonstration against a built-in mail server
  mailer -db FILE -server HOST:PORT -message FILE -list FILE [-user NAME] [-rate N] [-column HEADER]
        send; run the same command again to resume
  mailer -db FILE [-arrived ADDRESS]... [-lost ADDRESS]...
        resolve messages that are in doubt

The password for -user is read from SMTP_PASSWORD.
Exit status: 0 all sent, 1 some not sent, 2 invalid input, 3 all sent except those in doubt.

`

const (
	exitOK = iota
	exitUnsent
	exitInvalidInput
	exitInDoubt
)

type options struct {
	dbPath, messagePath, listPath string
	sender                        idemsmtp.Sender
	workerCount                   int
	column                        string
	rateLimit                     float64
	resolutions                   []resolution
}

func main() {
	opts := parseFlags()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal terminates the process immediately

	exitCode, err := runCommand(ctx, opts)
	if err != nil {
		fmt.Fprintln(os.Stderr, "mailer:", err)
	}
	os.Exit(exitCode)
}

func parseFlags() *options {
	opts := &options{}
	flag.StringVar(&opts.dbPath, "db", "", "`file` that records who has been sent this message; one for each mailing")
	flag.StringVar(&opts.messagePath, "message", "", "`file` with From and Subject lines, a blank line, and the text")
	flag.StringVar(&opts.listPath, "list", "", "`file` with one address per line, or CSV with a header")
	flag.StringVar(&opts.column, "column", "", "`header` of the CSV column that contains the addresses")
	flag.Float64Var(&opts.rateLimit, "rate", 0, "maximum `number` of attempts per second; 0 means no limit")
	flag.StringVar(&opts.sender.Addr, "server", "", "SMTP server as `host:port`")
	flag.StringVar(&opts.sender.Username, "user", "", "user `name` for authentication")
	flag.IntVar(&opts.workerCount, "workers", 4, "number of concurrent connections")
	addResolution := func(arrived bool) func(string) error {
		return func(address string) error {
			opts.resolutions = append(opts.resolutions, resolution{address: address, arrived: arrived})
			return nil
		}
	}
	flag.Func("arrived", "the mail in doubt to this `address` arrived: do not send it again", addResolution(true))
	flag.Func("lost", "the mail in doubt to this `address` did not arrive: the next run sends it", addResolution(false))
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	if opts.sender.Username != "" {
		opts.sender.Password = os.Getenv("SMTP_PASSWORD")
	}
	return opts
}

func runCommand(ctx context.Context, opts *options) (exitCode int, err error) {
	isResolving := len(opts.resolutions) > 0
	hasSendFlag := opts.sender.Addr != "" || opts.messagePath != "" || opts.listPath != ""
	switch {
	case flag.NArg() > 0:
		return exitInvalidInput, fmt.Errorf("unexpected argument %q; see -h", flag.Arg(0))
	case flag.NFlag() == 0:
		return selectExitCode(runDemo(ctx), exitUnsent)
	case isResolving && hasSendFlag:
		// If such a command were run again, -lost would also release a key that a later run left in doubt.
		return exitInvalidInput, errors.New("-arrived and -lost take only -db; send with a separate command")
	case isResolving && opts.dbPath != "":
		return selectExitCode(applyResolutions(ctx, opts.dbPath, opts.resolutions), exitInvalidInput)
	}
	if err := opts.validateForSending(); err != nil {
		return exitInvalidInput, err
	}
	return sendToList(ctx, opts)
}

func (o *options) validateForSending() error {
	switch {
	case o.dbPath == "" || o.sender.Addr == "" || o.messagePath == "" || o.listPath == "":
		return errors.New("sending needs -db, -server, -message and -list; see -h")
	case !hasPort(o.sender.Addr):
		return fmt.Errorf("-server is %q; expected host:port, such as smtp.example.com:587", o.sender.Addr)
	case o.workerCount < 1:
		return fmt.Errorf("-workers is %d; expected at least 1", o.workerCount)
	case o.rateLimit < 0 || math.IsNaN(o.rateLimit):
		return fmt.Errorf("-rate is %v; expected a positive number, or 0 for no limit", o.rateLimit)
	case o.sender.Username != "" && o.sender.Password == "":
		return errors.New("-user needs a password in SMTP_PASSWORD")
	}
	return nil
}

func hasPort(addr string) bool {
	_, port, err := net.SplitHostPort(addr)
	return err == nil && port != ""
}

func selectExitCode(err error, failureCode int) (int, error) {
	if err != nil {
		return failureCode, err
	}
	return exitOK, nil
}
