package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/test/harness"
)

type event struct{ Action, Subject, Key, Old, New, User, Remote, Client string }

func eventsOf(b *harness.Broker, query string) []event {
	return harness.AnswerTo[struct{ Events []event }](b, "/v1/events"+query).Events
}

func TestEachChangeHasAnEventWithItsActorAndNoSecret(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start("--listener=SASL://127.0.0.1:0?auth=sasl")
		b.CreateTopicWith("t", 1, "delay.enable=true", "retention.undo.ms=3600000")
		b.Write("t", "a", "b")
		cli(b, "produce t --header x-delay=3600000").WithInput("later\n").Succeeds(t)
		harness.CommitOffset(b, "g", "t", kadm.Offset{At: 1, LeaderEpoch: -1})
		ctx, password := harness.Context(t), harness.PasswordOf("ann")

		var seen int
		wantEvents := func(who string, want ...string) {
			t.Helper()
			all := eventsOf(b, "")
			var got []string
			for _, e := range all[:len(all)-seen] {
				got = append([]string{strings.Join([]string{e.Action, e.Subject, e.Key, e.Old, e.New}, "|")}, got...)
				harness.WantEqual(t, "who", fmt.Sprint(e.User, "/", e.Client, "/", strings.Split(e.Remote, ":")[0]), who+"/127.0.0.1")
			}
			seen = len(all)
			harness.WantEqual(t, "events", strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
		const byAPI, byAnn = "/admin API", "ann/ebb"
		for _, step := range [][]string{
			{byAPI, "user set ann --role admin", "user.set|ann|role||admin", "user.set|ann|SCRAM-SHA-256||(a new password)", "user.set|ann|SCRAM-SHA-512||(a new password)"},
			{byAPI, "config set --prefix t retention.bytes=1MiB", "prefix.config|t|retention.bytes||1048576"},
			{byAPI, "config set --cluster num.partitions=2", "cluster.config||num.partitions||2"},
			{byAPI, "config set --cluster num.partitions=3 --dry-run"},
			{byAPI, "jobs pause merger --reason backup", "job.pause|merger|reason||backup"},
			{byAPI, "jobs resume merger", "job.resume|merger|reason|backup|"},
			{byAPI, "delayed cancel t --all", "topic.cancel|t|delayed records|1|"},
			{byAPI, "quota set --user ann --fetch 1GiB", "quota.set|ann|fetch||1073741824"},
			{byAPI, "acl allow bob read --topic t", "acl.add|bob|rule||allow read from * on literal topic t"},
			{byAPI, "acl allow bob read --topic t"},
			{byAPI, "acl delete bob", "acl.delete|bob|rule|allow read from * on literal topic t|"},
			{byAnn, "topic alter t --set retention.ms=1d", "topic.config|t|retention.ms||86400000"},
			{byAnn, "topic trim t --before 1", "topic.trim|t|start of partition 0|0|1"},
			{byAPI, "undo trim t", "topic.undo|t|trimmed records|1|0"},
			{byAnn, "group delete g", "group.delete|g|offsets|1|0"},
			{byAnn, "topic delete t", "topic.delete|t|records|2|"},
			{byAPI, "undo topic t --as u", "topic.config|u|retention.bytes||1048576", "topic.undo|t|name|t (deleted)|u", "topic.undo|u|name|t (deleted)|u"},
		} {
			command := cli(b, step[1]).WithEnv("EBB_PASSWORD=" + password)
			if step[0] == byAnn {
				command = cli(b, step[1]+" --sasl-user=ann --brokers="+b.Listener("SASL")).WithEnv("EBB_SASL_PASSWORD=" + password)
			}
			command.Succeeds(t)
			wantEvents(step[0], step[2:]...)
		}

		hostile := "\x1b[2J\n'); --"
		admin := kadm.NewClient(b.Client(kgo.ClientID(hostile)))
		altered, err := admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: "ann", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: password}})
		harness.Must(t, errors.Join(err, altered.Error()))
		wantEvents("ANONYMOUS/"+hostile, "user.set|ann|SCRAM-SHA-256|(a password)|(a new password)")
		cli(b, "user delete ann").Succeeds(t)
		wantEvents(byAPI, "user.delete|ann|role|admin|")

		shown := cli(b, "events --limit 1000").Succeeds(t)
		harness.WantEqual(t, "lines, and escapes", fmt.Sprint(strings.Count(shown, "\n"), strings.Count(shown, "\x1b")), fmt.Sprint(seen+1, 0))
		harness.WantEqual(t, "ann's deletions", strings.Count(cli(b, "events t --user ann --action topic.delete --since 1h --json").Succeeds(t), `"id"`), 1)
		cli(b, "events --action topics").Fails(t, 2, "topic.delete")
		b.Stop()
		harness.WantEqual(t, "log lines", strings.Count(b.Stderr.String(), "recorded an event"), seen)
		harness.WantNoSecret(t, "the events and the log", shown+b.Stderr.String())
	})
}
