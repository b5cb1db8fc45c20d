// Singleton is a broker with a singleton whose run is five steps. It appends to a journal
// that all brokers share a line "TICK TOKEN STEP RESULT" for each step that it tries to save.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/ebbstream/ebb/broker"
	"github.com/ebbstream/ebb/scheduler"
)

func main() {
	var (
		config  = broker.Config{Listen: "127.0.0.1:0", HTTP: "127.0.0.1:0"}
		path    = flag.String("journal", "", "the journal's path")
		freezes = flag.Bool("freeze", false, "stop this process before it first saves the third step")
	)
	flag.StringVar(&config.ControlPlane, "control-plane", "", "as for ebb serve")
	flag.StringVar(&config.ObjectStore, "object-store", "", "as for ebb serve")
	flag.Parse()
	journal, err := os.OpenFile(*path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		log.Fatal(err)
	}

	run := func(ctx context.Context, cycle *scheduler.Cycle) (result scheduler.Result, err error) {
		step, _ := strconv.Atoi(string(cycle.Cursor()))
		for ; step < 5 && !cycle.ShouldYield(); result.Items++ {
			time.Sleep(100 * time.Millisecond)
			step++
			if step == 3 && *freezes {
				*freezes = false
				fmt.Println("freezing")
				_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
				time.Sleep(100 * time.Millisecond) // the signal may take a moment to stop every thread
			}
			// Only the lease may refuse this, and not the cycle's timeout.
			err := cycle.SaveCursor(context.WithoutCancel(ctx), []byte(strconv.Itoa(step)))
			outcome := "failed"
			if err == nil {
				outcome = "saved"
			} else if errors.Is(err, scheduler.ErrNotHolder) {
				outcome = "refused"
			}
			fmt.Fprintln(journal, cycle.Tick().UnixMilli(), cycle.FencingToken(), step, outcome)
			if err != nil {
				return result, err
			}
		}
		result.More = step < 5
		return result, nil
	}
	config.ExtraJobs = []scheduler.Spec{{
		Name: "test.steps", Job: scheduler.JobFunc(run), Interval: 2 * time.Second, Timeout: time.Second, Singleton: true, CatchUp: true,
	}}
	b, err := broker.Start(context.Background(), config)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(b.Addr(), b.HTTPAddr())
	select {}
}
