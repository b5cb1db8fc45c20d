package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// singletonCluster runs the program in testdata/singleton.
type singletonCluster struct {
	*harness.Stack
	program, journal string
}

type singletonBroker struct {
	*harness.Process
	kafka, http string
}

// savedStep is a line of the journal.
type savedStep struct {
	tick, token int64
	step        int
	outcome     string
}

func newSingletonCluster(t *testing.T) singletonCluster {
	return singletonCluster{harness.SharedStack(t), buildOutside(t, "testdata/singleton"), filepath.Join(t.TempDir(), "journal")}
}

func (c singletonCluster) start(flags ...string) (b singletonBroker) {
	b.Process = harness.Command{Program: c.program, Args: slices.Concat(c.Flags, flags, []string{"-journal", c.journal})}.Start(c.T)
	testenv.Eventually(c.T, "the broker to start", func() bool {
		n, _ := fmt.Sscanln(strings.TrimPrefix(b.Stdout.String(), "freezing\n"), &b.kafka, &b.http)
		return n == 2
	})
	return b
}

func (c singletonCluster) steps() (steps []savedStep) {
	text, err := os.ReadFile(c.journal)
	harness.Must(c.T, err)
	for line := range strings.Lines(string(text)) {
		var s savedStep
		if n, _ := fmt.Sscanln(line, &s.tick, &s.token, &s.step, &s.outcome); n == 4 && strings.HasSuffix(line, "\n") {
			steps = append(steps, s)
		}
	}
	return steps
}

// recordFinishes has the database note each run that ends, which no kill can come between.
const recordFinishes = `
	CREATE TABLE finished (id serial, tick timestamptz);
	CREATE FUNCTION tick_of(state bytea) RETURNS timestamptz RETURN (convert_from(state, 'UTF8')::json->>'tick')::timestamptz;
	CREATE FUNCTION note_finish() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN INSERT INTO finished (tick) VALUES (tick_of(old.state)); RETURN NULL; END $$;
	CREATE TRIGGER finishes AFTER UPDATE ON singletons FOR EACH ROW
		WHEN (tick_of(old.state) IS NOT NULL AND tick_of(new.state) IS NULL) EXECUTE FUNCTION note_finish()`

func TestBrokersThatAreKilledAtRandomFinishEachTickOnceWithOneHolderAtATime(t *testing.T) {
	t.Parallel()
	c, random := newSingletonCluster(t), rand.New(rand.NewPCG(1, 0))
	brokers := []singletonBroker{c.start(), c.start(), c.start()}
	db := c.PostgresConn()
	_, err := db.Exec(t.Context(), recordFinishes)
	harness.Must(t, err)

	const ticks, takeovers = 6, 2
	kills := 0
	testenv.EventuallyAfter(t, time.Minute, "enough runs, some of them interrupted", func() bool {
		time.Sleep(time.Duration(random.IntN(800)) * time.Millisecond) // the time of the next fault
		i := random.IntN(len(brokers))
		brokers[i].Kill()
		brokers[i], kills = c.start(), kills+1
		return harness.QueryInt(t, db, `SELECT count(*) FROM finished`) >= ticks && countTakeovers(c.steps()) >= takeovers
	})
	for _, b := range brokers {
		b.Kill()
	}

	rows, _ := db.Query(t.Context(), `SELECT (extract(epoch FROM tick) * 1000)::bigint FROM finished ORDER BY id`) // CollectRows has the error
	finished, err := pgx.CollectRows(rows, pgx.RowTo[int64])
	harness.Must(t, err)
	for i := 1; i < len(finished); i++ {
		if gap := finished[i] - finished[i-1]; gap <= 0 || gap%2000 != 0 {
			t.Errorf("the finished ticks are %v", finished)
		}
	}
	var last savedStep
	for _, s := range c.steps() {
		if s.outcome != "saved" {
			continue
		}
		if s.token < last.token || s.tick < last.tick || s.tick == last.tick && s.step <= last.step {
			t.Errorf("%+v was saved after %+v", s, last)
		}
		if s.tick > last.tick && last.tick >= finished[0] && !slices.Contains(finished, last.tick) {
			t.Errorf("tick %d began, and %d was never finished", s.tick, last.tick)
		}
		last = s
	}
	t.Logf("%d kills, %d ticks finished, %d runs taken over", kills, len(finished), countTakeovers(c.steps()))
}

// countTakeovers counts the cycles that went on from another's cursor.
func countTakeovers(steps []savedStep) (n int) {
	for i := 1; i < len(steps); i++ {
		if steps[i].tick == steps[i-1].tick && steps[i].token != steps[i-1].token {
			n++
		}
	}
	return n
}

func TestAHolderThatWasFrozenPastItsLeaseCannotSaveItsCursor(t *testing.T) {
	t.Parallel()
	c := newSingletonCluster(t)
	frozen := c.start("-freeze")
	testenv.Eventually(t, "the holder to freeze", func() bool { return strings.Contains(frozen.Stdout.String(), "freezing") })
	before := c.steps()
	held := before[len(before)-1]

	other := c.start()
	testenv.Eventually(t, "the other broker to finish the run", func() bool {
		return slices.ContainsFunc(c.steps(), func(s savedStep) bool { return s.tick == held.tick && s.step == 5 && s.outcome == "saved" })
	})
	if next := c.steps()[len(before)]; next.step != 3 || next.token <= held.token {
		t.Errorf("%+v follows %+v", next, held)
	}
	testenv.Eventually(t, "ebb jobs to name the holder", func() bool {
		var jobs []adminapi.Job
		harness.Must(t, json.Unmarshal([]byte(harness.Ebb("jobs", "list", "--json", "--admin", other.http).Succeeds(t)), &jobs))
		return slices.ContainsFunc(jobs, func(j adminapi.Job) bool { return j.Singleton && j.Holder == other.kafka && j.NextRun != nil })
	})

	frozen.Signal(syscall.SIGCONT)
	var late savedStep
	testenv.Eventually(t, "the frozen holder to try", func() bool {
		steps := c.steps()[len(before):]
		i := slices.IndexFunc(steps, func(s savedStep) bool {
			return s.token <= held.token || s.outcome != "saved" && s.tick == held.tick && s.step == 3
		})
		if i >= 0 {
			late = steps[i]
		}
		return i >= 0
	})
	if late.outcome != "refused" {
		t.Errorf("the late save gave %+v", late)
	}
}
