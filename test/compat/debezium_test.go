package compat

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

const customersTopic = "shop.public.customers"

// describeChanges gives the id, the operation and the new city of each of Debezium's records.
func describeChanges(t testing.TB, records []*kgo.Record) string {
	var changes []string
	for _, r := range records {
		var key, value struct {
			Payload struct {
				ID    int
				Op    string
				After struct{ City string }
			}
		}
		harness.Must(t, json.Unmarshal(r.Key, &key))
		if r.Value == nil {
			value.Payload.Op = "tombstone"
		} else {
			harness.Must(t, json.Unmarshal(r.Value, &value))
		}
		changes = append(changes, strings.TrimSpace(fmt.Sprint(key.Payload.ID, " ", value.Payload.Op, " ", value.Payload.After.City)))
	}
	return strings.Join(changes, ", ")
}

// debeziumConfig is the manual's, for another database.
func debeziumConfig(t testing.TB, database *pgx.ConnConfig) (config map[string]string) {
	harness.Must(t, json.Unmarshal([]byte(exampleInManual(t, "Debezium")), &config))
	config["database.hostname"], config["database.port"] = database.Host, fmt.Sprint(database.Port)
	config["database.user"], config["database.dbname"] = database.User, database.Database
	return config
}

func TestCompatDebeziumStreamsATable(t *testing.T) {
	onlyInCompat(t)
	t.Parallel()
	database, err := pgx.Connect(harness.Context(t), testenv.LogicalPostgres(t))
	harness.Must(t, err)
	defer database.Close(context.WithoutCancel(t.Context()))
	exec := func(sql string) {
		_, err := database.Exec(harness.Context(t), sql)
		harness.Must(t, err)
	}
	exec("CREATE TABLE customers (id int PRIMARY KEY, city text); INSERT INTO customers VALUES (1, 'Oslo'), (2, 'Rome'), (3, 'Bern')")

	b := startCompacting(harness.EmbeddedStack(t))
	b.JobsCommand("pause", "compactor").Succeeds(t) // until each change has been seen
	w, admin := startConnect(t, b), b.Admin()
	awaitChanges := func(want string) {
		t.Helper()
		awaitWhileRunning(w.Process, "the changes", func() string {
			topics, err := admin.ListTopics(harness.Context(t))
			harness.Must(t, err)
			if !topics.Has(customersTopic) {
				return "no topic"
			}
			return describeChanges(t, readToEnd(b, customersTopic))
		}, want)
	}
	w.change(http.MethodPut, "/connectors/shop/config", debeziumConfig(t, database.Config()))
	w.awaitStates("shop RUNNING RUNNING")
	const snapshot = "1 r Oslo, 2 r Rome, 3 r Bern"
	awaitChanges(snapshot)
	testenv.Eventually(t, "a first position to be stored", func() bool { return b.SumOfEndOffsets("connect-offsets") > 0 })
	exec("INSERT INTO customers VALUES (4, 'Kyiv')")
	exec("DELETE FROM customers WHERE id = 2")
	exec("UPDATE customers SET city = 'Lima' WHERE id = 1")
	awaitChanges(snapshot + ", 4 c Kyiv, 2 d, 2 tombstone, 1 u Lima")

	stopJava(w.Process)
	b.JobsCommand("resume", "compactor").Succeeds(t)
	const table = "3 r Bern, 4 c Kyiv, 2 tombstone, 1 u Lima"
	harness.WantEqual(t, "after compaction", describeChanges(t, awaitCompacted(b, customersTopic)), table)
	awaitCompacted(b, "connect-offsets")

	// A new worker goes on from the stored position, without a second snapshot.
	b.JobsCommand("pause", "compactor").Succeeds(t)
	exec("INSERT INTO customers VALUES (5, 'Pune')")
	w = startConnect(t, b)
	awaitChanges(table + ", 5 c Pune")
	stopJava(w.Process)
	b.Stop()
}
