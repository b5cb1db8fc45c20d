package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/test/harness"
)

// delayedList is the output of `ebb delayed list --json`.
type delayedList struct {
	Pending int
	Records []struct {
		ID    int64
		DueAt int64 `json:"due_at"`
		Key   string
	}
	Next *string
}

func listDelayed(b *harness.Broker, args ...string) (list delayedList) {
	b.T.Helper()
	harness.Must(b.T, json.Unmarshal([]byte(b.DelayedCommand(append([]string{"list", "--json"}, args...)...).Succeeds(b.T)), &list))
	return list
}

func TestADelayedRecordIsShownHarmlesslyAndExactly(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start()
		b.CreateTopicWith("orders", 2, "delay.enable=true")
		due := time.Now().Add(time.Hour).UTC().Truncate(time.Second)
		odd := harness.RecordWithHeaders("\x1b[2J\n\u009b\u202e", "x-deliver-at", harness.UnixMilliText(due), "\xfe", "", "text", "\xff")
		odd.Key, odd.Partition, odd.Timestamp = []byte("\x00\xff\x1b\t"), 1, time.UnixMilli(1234)
		odd.Headers = append(odd.Headers, kgo.RecordHeader{Key: "null"})
		sendTogether(b, newBatcher(b, "orders"), odd)
		sendTogether(b, newBatcher(b, "orders"), harness.RecordWithHeaders("keyless", "x-delay", "7200000"))
		b.Stop()
		b = s.Start() // with nothing in its cache

		dueText := due.Format("2006-01-02T15:04:05.000Z")
		table := b.DelayedCommand("list", "orders").Succeeds(t)
		harness.WantText(t, table, "Topic orders has 2 delayed records.\n", "ID  PARTITION  DUE", "1   1          "+dueText+`  \x00\xff\x1b\t`+"\n", "(null)\n")
		shown := b.DelayedCommand("show", "orders", "1").Succeeds(t)
		harness.WantText(t, shown, dueText, `\xfe=`+"\n", `text=\xff`, "null=(null)", `\x1b[2J\n\u009b\u202e`)
		exact := b.DelayedCommand("show", "orders", "1", "--json").Succeeds(t)
		harness.WantText(t, exact, fmt.Sprintf(`{"id":1,"partition":1,"due_at":%d,`, due.UnixMilli()),
			`"key":null,"key_base64":"AP8bCQ==","timestamp":1234,"value":"\u001b[2J\n\u009b\u202e","headers":[`+
				`{"key":null,"key_base64":"/g==","value":""},{"key":"text","value":null,"value_base64":"/w=="},{"key":"null","value":null}]}`)
		if raw := regexp.MustCompile(`[^ -~\n]`).FindString(table + shown + exact); raw != "" {
			t.Errorf("%q reached the terminal", raw)
		}

		harness.WantText(t, b.DelayedCommand("list", "orders", "--key-base64=AP8bCQ==", "--json").Succeeds(t), `"key_base64":"AP8bCQ=="}`+"\n]")
		b.DelayedCommand("show", "orders", "3").Fails(t, 1, "no record 3 waits")
		b.DelayedCommand("list", "nothing").Fails(t, 1, `unknown topic "nothing"`)
		b.Stop()
	})
}

func TestSubsetsOfDelayedRecordsAreListedRescheduledAndCancelled(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start()
		b.CreateTopicWith("orders", 2, "delay.enable=true")
		records := make([]*kgo.Record, 1200) // over one request
		for i := range records {
			records[i] = harness.RecordWithHeaders(fmt.Sprint(i), "x-delay", "3600000")
			records[i].Key, records[i].Partition = fmt.Append(nil, "k", i%400), int32(i%2)
		}
		sendTogether(b, newBatcher(b, "orders"), records...)

		head := listDelayed(b, "orders")
		rest := listDelayed(b, "orders", "--limit=0", "--after", *head.Next)
		ids := map[int64]bool{}
		for _, record := range append(head.Records, rest.Records...) {
			ids[record.ID] = true
		}
		harness.WantEqual(t, "pending, listed, listed, distinct", fmt.Sprint(head.Pending, len(head.Records), len(rest.Records), len(ids)), "1200 100 1100 1200")
		harness.WantEqual(t, "next at the end", rest.Next, nil)
		_, hint := b.DelayedCommand("list", "orders", "--limit=1").Run(t, 0)
		harness.WantText(t, hint, "--after ")

		does := func(want string, args ...string) {
			t.Helper()
			harness.WantText(t, b.DelayedCommand(args...).Succeeds(t), want)
		}
		does("Rescheduled 1200 records to 2", "reschedule", "orders", "--all", "--to=2d")
		does("Rescheduled 600 records", "reschedule", "orders", "--partition=1", "--to", time.Now().Add(96*time.Hour).Format(time.RFC3339))
		does("Cancelled 0 records.", "cancel", "orders", "--until=1d")
		does(`{"changed":3,"missed":0}`, "cancel", "orders", "--key=k7", "--json")
		does("Cancelled 597 records.", "cancel", "orders", "--from=3d", "--until=5d")
		does("Rescheduled 3 records", "reschedule", "orders", "--key=k8", "--to=now")
		harness.WantEqual(t, "delivered", asLines(b.Read("orders", 3)), "8\n408\n808\n")
		does("Partition 0 of topic orders has 597 delayed records.", "list", "orders", "-p0", "--limit=1")
		b.Stop()
	})
}

func TestACancelThatRacesDeliverySaysWhichWon(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start()
		b.CreateTopicWith("orders", 1, "delay.enable=true")
		producer := newBatcher(b, "orders")
		sendTogether(b, producer, harness.RecordWithHeaders("1", "x-delay", "0"), harness.RecordWithHeaders("2", "x-delay", "3600000"))
		b.Read("orders", 1)
		b.DelayedCommand("cancel", "orders", "1").Fails(t, 1, "delivered or cancelled first")
		b.DelayedCommand("reschedule", "orders", "1", "--to=1h").Fails(t, 1, "delivered or cancelled first")
		harness.WantEqual(t, "output", b.DelayedCommand("cancel", "orders", "2").Succeeds(t), "Cancelled record 2.\n")

		want := []byte("1\n")
		for id := 3; id < 15; id++ { // each is due at once, so either side can win
			sendTogether(b, producer, harness.RecordWithHeaders(fmt.Sprint(id), "x-delay", "0"))
			cancel := b.DelayedCommand("cancel", "orders", fmt.Sprint(id)).Start(t)
			harness.Await(t, "the cancel", cancel.Exited)
			if !cancel.Cmd.ProcessState.Success() {
				harness.WantText(t, cancel.Stderr.String(), "delivered")
				want = fmt.Appendln(want, id)
			}
		}
		awaitWholeCycle(b, "delivery")
		harness.WantEqual(t, "records", b.Ebb("consume", "orders").Succeeds(t), string(want))
		b.Stop()
	})
}

func TestCancellingDelayedRecordsOrDeletingTheirTopicEmptiesTheStore(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start()
		b.CreateTopicWith("orders", 1, "delay.enable=true")
		producer := newBatcher(b, "orders")
		for _, remove := range []func(){
			func() { b.DelayedCommand("cancel", "orders", "--all").Succeeds(t) },
			func() { b.DeleteTopic("orders") },
		} {
			sendTogether(b, producer, harness.RecordWithHeaders("a", "x-delay", "3600000"), harness.RecordWithHeaders("b", "x-delay", "7200000"))
			sendTogether(b, producer, harness.RecordWithHeaders("c", "x-delay", "3600000"))
			harness.WantEqual(t, "objects", len(s.DataKeys()), 2)
			remove()
			s.AwaitOnlyMarker()
			awaitWholeCycle(b, "delivery")
			harness.WantEqual(t, "pending", b.Metric("ebb_delivery_pending_records"), 0)
		}
		harness.WantEqual(t, "delivered", b.Metric("ebb_delivery_records_total"), 0)
		b.Stop()
	})
}

func TestWrongUseOfDelayedChangesNothing(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	b.CreateTopicWith("orders", 1, "delay.enable=true")
	sendTogether(b, newBatcher(b, "orders"), harness.RecordWithHeaders("a", "x-delay", "3600000"))
	before := listDelayed(b, "orders")
	for words, cause := range map[string]string{
		"cancel orders":                           "--all",
		"cancel orders --key=":                    "0 bytes",
		"cancel orders --key-base64=!":            "not base64",
		"cancel orders 1 --all":                   "only one",
		"cancel orders --all -p0":                 "only one",
		"cancel orders 0":                         "ids begin at 1",
		"cancel orders --from=2h --until=1h":      "before --until",
		"cancel ../users --all":                   "invalid topic name",
		"reschedule orders --to=1h":               "--all",
		"reschedule orders 1":                     "--to",
		"reschedule orders 1 --to=5000":           `"5000" is not a time`,
		"reschedule orders 1 --to=367d":           "366 days",
		"reschedule orders 1 --to=99999999999999": "366 days",
	} {
		b.DelayedCommand(strings.Fields(words)...).Fails(t, 2, cause)
	}
	harness.WantEqual(t, "records", fmt.Sprint(listDelayed(b, "orders").Records), fmt.Sprint(before.Records))
	b.Stop()
}
