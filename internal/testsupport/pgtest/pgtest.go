// Package pgtest gives tests and benchmarks a PostgreSQL server. It imports no driver.
package pgtest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// Env names the variable that holds the URL of a server for [Get] to use.
const Env = "IDEM_POSTGRES"

// ErrMissing means that there is no server to use and none to start.
var ErrMissing = errors.New("pgtest: PostgreSQL is not installed; " +
	"install it (on Debian, apt-get install postgresql), or set " +
	Env + " to the URL of a database that tests may write to")

// A Server is a running PostgreSQL. Its methods are not safe for concurrent use.
type Server struct {
	// URL is a postgres:// address that pgx and lib/pq both accept.
	URL string

	binDirectory string
	directory    string // holds the data directory and the log
	port         string
	processAttrs *syscall.SysProcAttr
	exited       chan struct{} // nil unless this Server has started a process that is running
}

// Get returns the server that [Env] names, or else one from [Start].
func Get() (*Server, error) {
	if url := os.Getenv(Env); url != "" {
		return &Server{URL: url}, nil
	}
	return Start()
}

// Start runs a new, empty server on a loopback port, with fsync enabled, from the binaries
// on PATH or under /usr/lib/postgresql. It returns [ErrMissing] if there are none.
func Start() (*Server, error) {
	return startServer("initdb", "-U", "idem", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
}

// StartStandby runs a new server that replicates s, which must be from [Start].
func (s *Server) StartStandby() (*Server, error) {
	return startServer("pg_basebackup", "-d", s.URL, "-D", "data", "-R", "--checkpoint=fast", "--no-sync")
}

// Promote makes a server from [Server.StartStandby] a primary, and returns once it accepts writes.
func (s *Server) Promote() error { return s.runCommand("pg_ctl", "promote") }

// startServer runs a server on the data directory that initProgram creates.
func startServer(initProgram string, initArgs ...string) (*Server, error) {
	binDirectory, err := findBinDirectory()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	url := fmt.Sprintf("postgres://idem@%s/postgres?sslmode=disable", listener.Addr())
	s := &Server{URL: url, binDirectory: binDirectory}
	_, s.port, _ = net.SplitHostPort(listener.Addr().String())
	s.directory, err = os.MkdirTemp("", "pgtest")
	if err != nil {
		return nil, err
	}
	s.processAttrs, err = prepareProcessAttrs(s.directory)
	if err == nil {
		err = s.runCommand(initProgram, initArgs...)
	}
	if err == nil {
		_ = listener.Close()
		err = s.Restart()
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func findBinDirectory() (string, error) {
	paths, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if path, err := exec.LookPath("initdb"); err == nil {
		paths = append(paths, path)
	}
	if len(paths) == 0 {
		return "", ErrMissing
	}
	path, err := filepath.EvalSymlinks(paths[len(paths)-1])
	return filepath.Dir(path), err
}

// Crash stops a server from [Start] immediately, without a checkpoint. It keeps the data.
func (s *Server) Crash() error {
	if s.exited == nil {
		return errors.New("pgtest: the server is not running, or was not started here")
	}
	if err := s.runCommand("pg_ctl", "stop", "-m", "immediate", "-W"); err != nil {
		return err
	}
	<-s.exited
	s.exited = nil
	return nil
}

// Restart starts the server again after [Server.Crash], at the same URL, and returns
// once it accepts connections.
func (s *Server) Restart() error {
	log, err := os.Create(filepath.Join(s.directory, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	server := s.newCommand("postgres", "-h", "127.0.0.1", "-p", s.port, "-k", "", "-N", "300")
	server.Stderr = log
	if err := server.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	go func() {
		_ = server.Wait()
		close(exited)
	}()
	for s.runCommand("pg_isready", "-d", s.URL) != nil {
		select {
		case <-exited:
			text, _ := os.ReadFile(log.Name())
			return fmt.Errorf("pgtest: postgres did not start: %s", text)
		case <-time.After(20 * time.Millisecond):
		}
	}
	s.exited = exited
	return nil
}

// Close stops a server that was started here and removes its data.
func (s *Server) Close() (err error) {
	if s.exited != nil {
		err = s.Crash()
	}
	return errors.Join(err, os.RemoveAll(s.directory))
}

func (s *Server) newCommand(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.binDirectory, name), args...)
	cmd.Dir = s.directory
	cmd.SysProcAttr = s.processAttrs
	cmd.Env = append(os.Environ(), "PGDATA="+filepath.Join(s.directory, "data"))
	return cmd
}

func (s *Server) runCommand(name string, args ...string) error {
	if out, err := s.newCommand(name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("pgtest: %s: %w: %s", name, err, out)
	}
	return nil
}
