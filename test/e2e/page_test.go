package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/ebbstream/ebb/test/harness"
)

const hostileMarkup = `<img src=x onerror="document.title='owned'"></td><script>alert(1)</script>`

// CommitOffset gives an empty group an offset in a topic's first partition.
func commitAt(b *harness.Broker, group, topic string, offset int64) {
	b.T.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	harness.Must(b.T, b.Admin().CommitAllOffsets(harness.Context(b.T), group, offsets))
}

// The parts share a browser, which takes longer to start than they take to run.
func TestStatusPageInABrowser(t *testing.T) {
	t.Parallel()
	tab := openBrowser(t)
	for name, test := range map[string]func(*testing.T, *browser){
		"shows the cluster and follows it":    pageShowsTheClusterAndFollowsIt,
		"keeps hostile names as text":         pageKeepsHostileNamesAsText,
		"works behind a token":                pageWorksBehindAToken,
		"asks for the token":                  pageAsksForTheToken,
		"leads from no topics to a first one": pageLeadsToAFirstTopic,
		"explains a topic":                    pageExplainsATopic,
		"shows a group's members and lag":     pageShowsAGroup,
		"shows events, undo and cost":         pageShowsEventsUndoAndCost,
		"finds one of 10,000 topics":          pageFindsOneOfManyTopics,
		"can't be driven from another page":   anotherPageCannotDriveTheAPI,
	} {
		t.Run(name, func(t *testing.T) {
			tab.t = t
			tab.visit("about:blank")
			tab.display(1200, "light")
			tab.problems = nil
			test(t, tab)
		})
	}
}

func pageShowsTheClusterAndFollowsIt(t *testing.T, tab *browser) {
	s := harness.EmbeddedStack(t)
	b := s.Start("--zone=north")
	var names []string
	for i := range 24 {
		names = append(names, fmt.Sprintf("empty-%02d", i))
	}
	_, err := b.Admin().CreateTopics(harness.Context(t), 1, -1, nil, names...)
	harness.Must(t, err)
	b.Write("orders", strings.Repeat("x", 100), "y", "z")
	commitAt(b, "billing", "orders", 1)

	tab.visit("http://" + b.HTTP)
	tab.awaitText("#summary", "keeping up")
	tab.awaitText("#storage", "in 3 objects", "reads in flight", "--cleaner-grace")
	tab.awaitText("#brokers", b.Kafka, "north")
	tab.awaitText("#groups tbody", "billing\tempty\t2")
	tab.awaitText("#topics tbody tr", "orders\t7 d\t1\t3\t")
	harness.WantText(t, tab.eval(`document.querySelector("#timeline .lanes").textContent`), "retention: ", "cleaner: ")

	tab.eval(`document.querySelector("#topics button:last-child").click()`)
	tab.awaitText("#topics", "11–20 of 25", "empty-09")
	tab.eval(`document.querySelector("#topics input").focus()`)
	tab.call("Input.insertText", devToolsArgs{"text": "TY-2"})
	tab.awaitText("#topics", "1–4 of 4", "empty-23")

	const background = `getComputedStyle(document.body).backgroundColor`
	light := tab.eval(background)
	if tab.display(1200, "dark"); tab.eval(background) == light {
		t.Errorf("the page is %s in the dark too", light)
	}

	b.JobsCommand("pause", "cleaner").Succeeds(t)
	tab.awaitText("#verdict", "on hold", "cleaner is paused")
	tab.wantReadable("overview")

	show := tab.hide()
	b.Stop()
	tab.await(`document.hidden && document.title == "⚠ The broker is unreachable · Ebb"`)
	show()
	tab.awaitText("#verdict", "unreachable", "figures below are from")
	for _, section := range []string{"#jobs", "#storage", "#timeline", "#topics", "#groups", "#brokers"} {
		tab.awaitText(section, "Out of date: last read on", "unreachable")
	}
	tab.awaitText("#jobs", "retention\tunknown")
	tab.wantReadable("away")
	s.Start("--http=" + b.HTTP)
	tab.awaitText("#verdict", "on hold")
	tab.await(`!document.querySelector(".stale, .notice")`)
	harness.WantEqual(t, "problems", strings.Join(tab.problems, "\n"), "")
}

func pageKeepsHostileNamesAsText(t *testing.T, tab *browser) {
	b := harness.EmbeddedStack(t).Start()
	long := strings.Repeat("W", 249)
	b.Write(long, "value")
	groups := []string{hostileMarkup, "a\u202eb\x1b[2J\n", long, "..", " ", "a/b?c=%zz&topic=d#e+f", "مجموعة 1"}
	for _, group := range groups {
		commitAt(b, group, long, 0)
	}
	b.JobsCommand("pause", "sweeper", "--reason", hostileMarkup+long[:100]).Succeeds(t)

	tab.visit("http://" + b.HTTP)
	tab.awaitText("#groups", hostileMarkup, `a\u202eb\u001b[2J\u000a`, `" "`)
	tab.awaitText("#jobs", hostileMarkup)
	tab.awaitText("#topics", long)
	harness.WantEqual(t, "elements from names", tab.eval(`document.querySelectorAll("main img, main script").length`), "0")
	for _, width := range []int{1200, 360} {
		tab.display(width, "light")
		harness.WantEqual(t, "what sticks out of the screen", tab.eval(`document.documentElement.scrollWidth - document.documentElement.clientWidth`), "0")
	}
	harness.WantEqual(t, "problems", strings.Join(tab.problems, "\n"), "")

	tab.wantReadable("hostile")

	for i := range groups {
		link := fmt.Sprintf("#groups tbody tr:nth-child(%d) a", i+1)
		name := tab.eval(`document.querySelector(%q).innerText`, link)
		tab.click(link)
		tab.awaitText("#subject", name, "Empty")
		tab.awaitText("#offsets", long)
		if name == hostileMarkup {
			tab.wantReadable("hostile-group")
		}
		tab.click(".back a")
		tab.awaitText("#groups", name)
	}
	tab.click("#topics a")
	tab.awaitText("main", long, "kept until", "retention.ms")
	tab.wantReadable("hostile-topic")
	for address, want := range map[string]string{
		"#topic=..": "No topic can have this name", "#topic=" + url.QueryEscape(hostileMarkup): hostileMarkup,
		"#topic=absent": "no such topic", "#group=%zz": "no such group", "#group=%00": "without NUL",
	} {
		tab.visit("http://" + b.HTTP + "/" + address)
		tab.awaitText("#subject", want)
	}
	harness.WantEqual(t, "problems", strings.Join(tab.problems, "\n"), "")

	// The policy would hold even if a script slipped.
	harness.WantText(t, tab.eval(`Promise.try(() => { document.body.innerHTML = "<b>" }).catch(String)`), "TrustedHTML")
}

func pageWorksBehindAToken(t *testing.T, tab *browser) {
	b := harness.EmbeddedStack(t).Start("--admin-token", harness.AdminToken)
	tab.visit("http://anyone:" + harness.AdminToken + "@" + b.HTTP)
	tab.awaitText("body", "keeping up", "No topics yet", "No groups yet")
}

func anotherPageCannotDriveTheAPI(t *testing.T, tab *browser) {
	b := harness.EmbeddedStack(t).Start()
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `<!doctype html><p>another page</p><iframe name="frame"></iframe><form method="post" target="frame"></form>`)
	}))
	defer other.Close()
	const paused = `ebb_job_paused{name="cleaner"}`
	origin := "http://" + b.HTTP
	pause := origin + "/v1/jobs/cleaner/pause"

	// The first differs from the broker by its port alone, and the second is another site.
	for _, address := range []string{other.URL, strings.Replace(other.URL, "127.0.0.1", "localhost", 1)} {
		tab.visit(address)
		tab.awaitText("p", "another page")
		harness.WantEqual(t, "a blind post", tab.eval(`fetch(%q, {method: "POST", mode: "no-cors"}).then(r => r.type)`, pause), "opaque")
		tab.eval(`new Promise(sent => { document.querySelector("iframe").onload = sent; Object.assign(document.forms[0], {action: %q}).submit() })`, pause)
		harness.WantText(t, tab.eval(`fetch(%q).then(r => r.text(), String)`, origin+"/v1/status"), "Failed to fetch")
		harness.WantEqual(t, "paused", b.Metric(paused), 0)
	}

	tab.visit(origin)
	tab.awaitText("#summary", "Housekeeping")
	tab.eval(`fetch(%q, {method: "POST", mode: "no-cors"})`, pause)
	harness.WantEqual(t, "paused by the same post from the broker's own page", b.Metric(paused), 1)
}
