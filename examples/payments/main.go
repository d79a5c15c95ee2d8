// Payments is a small API that is safe to retry. It has two callers, whose tokens
// are ann-secret and bob-secret. Run it, then try:
//
//	pay() {
//		curl -i localhost:8080/payments -H "Authorization: Bearer $1-secret" -H "Idempotency-Key: $2" --json "$3"
//	}
//
//	pay ann a '{"cents":500,"card":"ok"}'       # 201
//	pay ann a '{"card":"ok","cents":500}'       # the same 201, replayed, even after a restart
//	pay ann a '{"cents":900,"card":"ok"}'       # 422: the key was used for another request
//	pay bob a '{"cents":900,"card":"ok"}'       # 201: each caller has its own keys
//	pay ann b '{"cents":500,"card":"declined"}' # 402, and again on every retry
//	pay ann c '{"cents":500,"card":"flaky"}'    # 502: charged, but the gateway's response was lost
//	pay ann c '{"cents":500,"card":"flaky"}'    # 201: the flow resumes, with no second charge
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/idem/idem"
)

func main() {
	addr := flag.String("addr", "localhost:8080", "address to listen on")
	path := flag.String("db", "payments.db", "file for the ledger and the idempotency keys")
	flag.Parse()
	if err := runServer(*addr, *path); err != nil {
		log.Fatal(err)
	}
}

func runServer(addr, path string) error {
	file, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return fmt.Errorf("another process has %s open; stop it, or name another file with -db", path)
	}
	if err != nil {
		return err
	}
	defer file.Close()
	store, err := idem.NewBoltStore(file)
	if err != nil {
		return err
	}
	db := idem.New(store)
	defer db.Close() // waits for running handlers, so that none is left in doubt

	server := &http.Server{Addr: addr, Handler: newAPI(db, new(gateway)), ReadTimeout: time.Minute}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	context.AfterFunc(ctx, func() { server.Close() })
	log.Printf("serving http://%s/payments", addr)
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
