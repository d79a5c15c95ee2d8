package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/sqlstore"
)

func ExamplePostgres() {
	ctx := context.Background()
	pool, err := sql.Open("pgx", os.Getenv("DATABASE_URL")) // import _ "github.com/jackc/pgx/v5/stdlib"
	if err != nil {
		log.Print(err)
		return
	}
	store, err := sqlstore.Postgres(ctx, pool)
	if err != nil {
		log.Fatal(err)
	}
	db := idem.New(store)
	defer db.Close() // leaves pool open

	// However often the message is delivered, and to whichever machine, the stock is decremented once.
	inbox := db.Scope("orders", 7*24*time.Hour)
	decrementStock := func(ctx context.Context, tx *sql.Tx) (remaining int, err error) {
		const query = `UPDATE stock SET quantity = quantity - 1 WHERE item = $1 RETURNING quantity`
		err = tx.QueryRowContext(ctx, query, "teapot").Scan(&remaining)
		return remaining, err
	}
	fmt.Println(sqlstore.DoTx(ctx, inbox.Key("message-17"), "teapot", decrementStock))
}

func ExamplePostgresSchema() {
	ddl, err := sqlstore.PostgresSchema(sqlstore.Table("billing.requests"))
	if err != nil {
		log.Fatal(err)
	}
	first, _, _ := strings.Cut(ddl, ";")
	fmt.Println(first)
	// Output: CREATE TABLE "billing"."requests_schema" (version integer NOT NULL)
}
