// Command released calls keys with the released version of idem. released_test.go builds it.
//
// Its arguments are a driver name, a data source name and keys. For each key it prints the result of a call
// whose fn returns "released". Keys that start with "tx" use DoTx. The fn of key "block" prints "blocked"
// and never returns. A key that is running or in doubt prints "running" or "doubt".
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/idem/idem"
	"github.com/idem/idem/sqlstore"
)

type order struct {
	Item  string
	Count int
}

func main() {
	ctx := context.Background()
	pool, err := sql.Open(os.Args[1], os.Args[2])
	exitOnError(err)
	defer pool.Close()
	openStore := sqlstore.SQLite
	if os.Args[1] == "pgx" {
		openStore = sqlstore.Postgres
	}
	store, err := openStore(ctx, pool)
	exitOnError(err)
	db := idem.New(store)
	defer db.Close()

	scope := db.Scope("retained", time.Hour)
	for _, key := range os.Args[3:] {
		result, err := callKey(ctx, scope, key)
		switch {
		case errors.Is(err, idem.ErrInProgress):
			result, err = "running", nil
		case errors.Is(err, idem.ErrInDoubt):
			result, err = "doubt", nil
		}
		exitOnError(err)
		fmt.Println(result)
	}
}

func callKey(ctx context.Context, scope *idem.Scope, name string) (string, error) {
	key := scope.Key(name)
	request := order{"teapot", 2}
	if strings.HasPrefix(name, "tx") {
		fn := func(context.Context, *sql.Tx) (string, error) { return "released", nil }
		return sqlstore.DoTx(ctx, key, request, fn)
	}
	return idem.Do(ctx, key, request, func(context.Context) (string, error) {
		if name == "block" {
			fmt.Println("blocked")
			time.Sleep(time.Hour)
		}
		return "released", nil
	}, idem.MaxWait(0))
}

func exitOnError(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
