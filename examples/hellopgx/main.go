// Hellopgx inserts one row into the database at DATABASE_URL, however often it is run.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idem/idem"
	"github.com/idem/idem/idempgx"
)

func main() {
	if err := createUser(context.Background(), "ada@example.com"); err != nil {
		log.Fatal(err)
	}
}

func createUser(ctx context.Context, email string) error {
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer pool.Close()
	store, err := idempgx.New(ctx, pool)
	if err != nil {
		return err
	}
	db := idem.New(store)
	defer db.Close() // before the pool is closed

	if _, err := pool.Exec(ctx, `CREATE TABLE IF NOT EXISTS hello_users (id bigserial, email text)`); err != nil {
		return err
	}

	key := db.Scope("signups", idem.Forever).Key("signup-42")
	userID, err := idem.DoTx(ctx, key, email, func(ctx context.Context, tx pgx.Tx) (id int64, err error) {
		err = tx.QueryRow(ctx, `INSERT INTO hello_users (email) VALUES ($1) RETURNING id`, email).Scan(&id)
		return id, err
	})
	if err != nil {
		return err
	}
	fmt.Println("user", userID)
	return nil
}
