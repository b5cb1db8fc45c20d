package broker

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/ebbstream/ebb/internal/certs"
	"github.com/ebbstream/ebb/internal/kafka"
	"github.com/ebbstream/ebb/internal/meta"
)

const maxListeners = 16

// Listener is a further Kafka port. Its clients are sent to the listeners of the same name on the
// other brokers. Fields will be added, so write literals with their names.
type Listener struct {
	// Name has ASCII letters, digits, '.', '_' and '-'. Their case does not matter.
	Name string
	// Listen and Advertise are like those of [Config], but Listen has no default.
	Listen, Advertise string
	// TLS is implied by TLSCert and by AuthMTLS.
	TLS bool
	// TLSCert and TLSKey name PEM files. Default: those of [Config].
	TLSCert, TLSKey string
	// Auth is how clients log in. Default: AuthNone.
	Auth ListenerAuth
}

// ListenerAuth is how the clients of a [Listener] log in.
type ListenerAuth string

// The values of [Listener.Auth].
const (
	AuthNone ListenerAuth = "none" // they are anonymous
	AuthSASL ListenerAuth = "sasl" // with a password or a token
	AuthMTLS ListenerAuth = "mtls" // with a certificate from Config.TLSClientCA
)

func (l Listener) key() string { return strings.ToUpper(l.Name) }

func (l Listener) hasTLS() bool { return l.TLS || l.TLSCert != "" || l.Auth == AuthMTLS }

func (c Config) hasListenerWith(auth ListenerAuth) bool {
	return slices.ContainsFunc(c.Listeners, func(l Listener) bool { return l.Auth == auth })
}

// mainTakesCertificates holds if TLSClientCA can be meant for no other listener.
func (c Config) mainTakesCertificates() bool {
	return c.TLSClientCA != "" && c.TLSCert != "" && !c.hasListenerWith(AuthMTLS)
}

func (c Config) checkListeners() error {
	if len(c.Listeners) > maxListeners {
		return fmt.Errorf("there are %d, and a broker can have %d", len(c.Listeners), maxListeners)
	}
	for i, l := range c.Listeners {
		if meta.CheckTopicName(l.Name) != nil {
			return fmt.Errorf("%q is not a name of ASCII letters, digits, '.', '_' and '-', such as EXTERNAL", l.Name)
		}
		if slices.ContainsFunc(c.Listeners[:i], func(other Listener) bool { return other.key() == l.key() }) {
			return fmt.Errorf("two have the name %s", l.Name)
		}
		if err := c.checkListener(l); err != nil {
			return fmt.Errorf("%s: %w", l.Name, err)
		}
	}
	return nil
}

func (c Config) checkListener(l Listener) error {
	switch {
	case !slices.Contains([]ListenerAuth{"", AuthNone, AuthSASL, AuthMTLS}, l.Auth):
		return fmt.Errorf("auth is %q, want %s, %s or %s", l.Auth, AuthNone, AuthSASL, AuthMTLS)
	case l.hasTLS() && cmp.Or(l.TLSCert, c.TLSCert) == "":
		return errors.New("TLS needs a certificate: give it its own tls-cert and tls-key, or set broker.Config.TLSCert and broker.Config.TLSKey")
	case l.Auth == AuthMTLS && c.TLSClientCA == "":
		return errors.New("auth=mtls needs broker.Config.TLSClientCA")
	}
	return cmp.Or(
		checkAddress(l.Listen, "0.0.0.0:9094"), checkAdvertised(l.Advertise),
		checkPaired(l.TLSCert, l.TLSKey, "tls-cert=/etc/ebb/tls.crt"), checkPaired(l.TLSKey, l.TLSCert, "tls-key=/etc/ebb/tls.key"),
		c.checkExposure(l.Listen, l.Auth == AuthSASL || l.Auth == AuthMTLS, "auth=sasl or auth=mtls"))
}

// prepareListeners loads their certificates. The main one comes first, and none has its port yet.
func (b *Broker) prepareListeners() (err error) {
	c := b.config
	if c.TLSCert != "" {
		b.tls, err = certs.ServerConfig(c.TLSCert, c.TLSKey, c.Logger)
	}
	if errors.Is(err, certs.ErrKey) {
		return &ConfigError{"TLSKey", err}
	} else if err != nil {
		return &ConfigError{"TLSCert", err}
	}
	var authorities *certs.ClientAuthorities
	if c.TLSClientCA != "" {
		if authorities, err = certs.WatchClientAuthorities(c.TLSClientCA, c.Logger); err != nil {
			return &ConfigError{"TLSClientCA", err}
		}
	}

	main := kafka.Listener{TLS: b.tls, SASL: c.Auth}
	if c.mainTakesCertificates() && c.Auth {
		main.TLS = authorities.Verifying(b.tls, tls.VerifyClientCertIfGiven)
	} else if c.mainTakesCertificates() {
		main.TLS = authorities.Verifying(b.tls, tls.RequireAndVerifyClientCert)
	}
	b.listeners = []kafka.Listener{main}
	for _, l := range c.Listeners {
		next := kafka.Listener{Name: l.key(), SASL: l.Auth == AuthSASL}
		if l.TLSCert != "" {
			if next.TLS, err = certs.ServerConfig(l.TLSCert, l.TLSKey, c.Logger); err != nil {
				return &ConfigError{"Listeners", fmt.Errorf("%s: %w", l.Name, err)}
			}
		} else if l.hasTLS() {
			next.TLS = b.tls
		}
		if l.Auth == AuthMTLS {
			next.TLS = authorities.Verifying(next.TLS, tls.RequireAndVerifyClientCert)
		}
		b.listeners = append(b.listeners, next)
	}
	return nil
}

func (b *Broker) listen(ctx context.Context) (err error) {
	var ports net.ListenConfig
	if b.listeners[0].Listener, err = ports.Listen(ctx, "tcp", b.config.Listen); err != nil {
		return fmt.Errorf("open the Kafka port: %w", err)
	}
	for i, l := range b.config.Listeners {
		if b.listeners[i+1].Listener, err = ports.Listen(ctx, "tcp", l.Listen); err != nil {
			return fmt.Errorf("open the Kafka port %s: %w", l.Name, err)
		}
	}
	if b.httpListener, err = ports.Listen(ctx, "tcp", b.config.HTTP); err != nil {
		return fmt.Errorf("open the HTTP port: %w", err)
	}
	if b.tls != nil { // the Kafka server adds its own, as it needs the socket beneath
		b.httpListener = tls.NewListener(b.httpListener, b.tls)
	}
	return nil
}

// Addr is the address on which the broker listens for Kafka clients.
func (b *Broker) Addr() string { return b.listeners[0].Addr().String() }

// ListenerAddr is the address on which one of [Config.Listeners] listens, or empty if none has the name.
func (b *Broker) ListenerAddr(name string) string {
	for _, l := range b.listeners[1:] {
		if strings.EqualFold(l.Name, name) {
			return l.Addr().String()
		}
	}
	return ""
}

// HTTPAddr is the address on which the broker serves HTTP.
func (b *Broker) HTTPAddr() string { return b.httpListener.Addr().String() }
