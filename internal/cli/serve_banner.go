package cli

import (
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/ebbstream/ebb/broker"
)

func (s *serveCmd) printBanner(con *console, b *broker.Broker) error {
	kafka, http := b.Addr(), b.HTTPAddr()
	ports := []string{kafka}
	if !s.Auth && slices.ContainsFunc(s.Listener, func(l broker.Listener) bool { return l.Auth == broker.AuthMTLS }) {
		ports[0] += " (without a login: --tls-client-ca is for the listeners with auth=mtls)"
	}
	for _, l := range s.Listener {
		ports = append(ports, "           "+b.ListenerAddr(l.Name)+" ("+l.Name+")")
	}
	web, security := "http://"+dialable(http), []string(nil)
	if s.TLSCert != "" {
		web, security = "https://"+dialable(http), []string{"--tls-ca", s.TLSCert}
	}
	var setUp string
	if s.Auth {
		words := slices.Concat([]string{"user", "set", "admin", "--role", "admin"}, security)
		if dialable(http) != defaultHTTP {
			words = append(words, "--admin", web)
		}
		setUp, security = commandLine(con, words)+"\n  ", append(security, "--sasl-user", "admin")
	}
	try := func(words ...string) string { return suggest(con, dialable(kafka), append(words, security...)...) }
	produce := "echo hello | " + try("produce", "greetings")
	if s.Auth { // a pipe would take the place of the prompt
		produce = try("produce", "greetings")
	}
	return con.printf(`Ebb is ready. Stop it with Ctrl-C.
  Kafka    %s
  Status   %s/
  Metrics  %s/metrics

Try this in another terminal:
  %s%s
  %s
  %s`,
		strings.Join(ports, "\n"), web, web, setUp, produce, try("consume", "greetings"), try("topic", "describe", "greetings"))
}

// dialable turns a bound address into one that this machine can connect to.
func dialable(bound string) string {
	host, port, err := net.SplitHostPort(bound)
	if ip, _ := netip.ParseAddr(host); err == nil && ip.IsUnspecified() {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return bound
}
