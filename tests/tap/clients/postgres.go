// Talks to the Postgres at its argument through lib/pq, and prints what it gets.
package main

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"time"

	"github.com/lib/pq"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	dsn := os.Args[1]
	db := must(must(sql.Open("postgres", dsn)).Conn(context.Background()))
	ctx := context.Background()
	must(db.ExecContext(ctx, "create temp table t (n int primary key, s text)"))

	insert := must(db.PrepareContext(ctx, "insert into t values ($1, $2)"))
	must(insert.Exec(1, "é"))
	must(insert.Exec(2, nil))
	_, err := insert.Exec(1, "again")
	fmt.Println(err)

	tx := must(db.BeginTx(ctx, nil))
	copying := must(tx.Prepare(pq.CopyIn("t", "n")))
	for n := 3; n <= 5; n++ {
		must(copying.Exec(n))
	}
	must(copying.Exec())
	fmt.Println(copying.Close(), tx.Commit())

	listener := pq.NewListener(dsn, time.Second, time.Second, nil)
	fmt.Println(listener.Listen("news"))
	must(db.ExecContext(ctx, "notify news, 'hello'"))
	fmt.Println((<-listener.Notify).Extra)

	for rows := must(db.QueryContext(ctx, "select * from t where n > $1 order by n", 0)); rows.Next(); {
		var n int
		var s sql.NullString
		fmt.Println(rows.Scan(&n, &s), n, s)
	}

	brief, stop := context.WithTimeout(ctx, 200*time.Millisecond)
	defer stop()
	_, err = db.ExecContext(brief, "select pg_sleep(60)")
	fmt.Println(err)
}
