// Withpostgres runs a command with the URL of a new, temporary PostgreSQL server in DATABASE_URL.
package main

import (
	"errors"
	"log"
	"os"
	"os/exec"

	"github.com/idem/idem/internal/testsupport/pgtest"
)

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: withpostgres COMMAND [ARGUMENT]...")
	}
	server, err := pgtest.Start()
	if err != nil {
		log.Fatal(err)
	}
	command := exec.Command(os.Args[1], os.Args[2:]...)
	command.Env = append(os.Environ(), "DATABASE_URL="+server.URL)
	command.Stdout = os.Stdout
	command.Stderr = os.Stderr
	if err := errors.Join(command.Run(), server.Close()); err != nil {
		log.Fatal(err)
	}
}
