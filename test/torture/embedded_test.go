package torture

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ebbstream/ebb/broker"
	"github.com/ebbstream/ebb/scheduler"
)

// serveEmbedded is a program that embeds a broker to give it a singleton, which ebb has none of.
// It takes those flags of ebb serve that the torture test gives.
func serveEmbedded(args []string) error {
	config := broker.Config{Logger: slog.New(slog.NewJSONHandler(os.Stderr, nil)), ExtraJobs: []scheduler.Spec{stepsJob()}}
	flags := flag.NewFlagSet("serve", flag.ExitOnError)
	flags.String("log-format", "", "")
	for name, field := range map[string]*string{
		"listen": &config.Listen, "advertise": &config.Advertise, "http": &config.HTTP,
		"data-dir": &config.DataDir, "control-plane": &config.ControlPlane, "object-store": &config.ObjectStore,
	} {
		flags.StringVar(field, name, "", "")
	}
	for name, field := range map[string]*time.Duration{
		"flush-interval": &config.FlushInterval, "upload-ttl": &config.UploadTTL, "shutdown-grace": &config.ShutdownGrace,
		"retention-interval": &config.RetentionInterval, "cleaner-grace": &config.CleanerGrace, "merge-delay": &config.MergeDelay,
		"group-session-timeout": &config.GroupSessionTimeout, "group-heartbeat-interval": &config.GroupHeartbeatInterval,
	} {
		flags.Func(name, "", func(text string) error {
			length, err := time.ParseDuration(text)
			*field = max(length, broker.NoWait)
			return err
		})
	}
	flags.Func("listener", "", func(text string) error {
		u, err := url.Parse(text)
		if err != nil {
			return err
		}
		q := u.Query()
		config.Listeners = []broker.Listener{{
			Name: secureListener, Listen: u.Host, Advertise: q.Get("advertise"),
			Auth: broker.ListenerAuth(q.Get("auth")), TLSCert: q.Get("tls-cert"), TLSKey: q.Get("tls-key"),
		}}
		return nil
	})
	if err := flags.Parse(args); err != nil {
		return err
	}

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	b, err := broker.Start(ctx, config)
	if err != nil {
		return err
	}
	fmt.Printf("%s (%s)\n", b.ListenerAddr(secureListener), secureListener)
	<-ctx.Done()
	return b.Shutdown()
}
