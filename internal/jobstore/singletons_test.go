package jobstore_test

import (
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ebbstream/ebb/internal/jobstore"
	"github.com/ebbstream/ebb/internal/schema/schematest"
	"github.com/ebbstream/ebb/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestOfConcurrentSwapsOfOneValueOneSucceeds(t *testing.T) {
	testenv.OnBothEngines(t, func(t *testing.T, dsn string) {
		const writers, increments = 4, 10
		db := schematest.Open(t, dsn)
		db.AdvanceClock(time.Hour)
		store := jobstore.NewSingletons(db)
		var group errgroup.Group
		for range writers {
			group.Go(func() error {
				for done := 0; done < increments; {
					old, _, err := store.Load(t.Context(), "a")
					if err != nil {
						return err
					}
					n, _ := strconv.Atoi(string(old))
					switch swapped, err := store.CompareAndSwap(t.Context(), "a", old, []byte(strconv.Itoa(n+1))); {
					case err != nil:
						return err
					case swapped:
						done++
					}
				}
				return nil
			})
		}
		if err := group.Wait(); err != nil {
			t.Fatal(err)
		}
		for job, want := range map[string]string{"a": strconv.Itoa(writers * increments), "b": ""} {
			if value, now, err := store.Load(t.Context(), job); string(value) != want || time.Until(now) < 30*time.Minute || err != nil {
				t.Errorf("%s has %q at %v, error %v; want %q by the database's clock", job, value, now, err, want)
			}
		}
	})
}
