// The benchmark's clients, on franz-go. The only argument is a job, as JSON.
//
// It prints an empty line once the work is under way. For each line of its input it prints a tally
// of the work since the last. When its input ends it finishes, and prints what it wrote and read.
package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// job is described where it is made, in e2e/src/bin/bench/clients.rs.
type job struct {
	Bootstrap, Topic string
	Login            *struct{ Authority, User, Password string }
	Load             struct {
		Action, Spread, Codec, Readers                string
		Partitions, Producers, Groups                 int
		RecordBytes, Rate, Records, Linger, BatchSize int
		LeaderAck, Timed                              bool
	}
}

// work is an action that is under way. Calling it finishes it.
type work func() (written, read ledger)

var (
	background = context.Background()
	stopping   atomic.Bool
	counts     tally
)

func main() {
	if os.Args[1] == "slow-disk" {
		serveSlowDisk(os.Args[2], os.Args[3], must(time.ParseDuration(os.Args[4])))
		return
	}
	// The clients share the cores with the brokers, and memory is plentiful.
	debug.SetGCPercent(400)
	var job job
	check(json.Unmarshal([]byte(os.Args[1]), &job))
	finish := map[string]func() work{
		"stream":   job.stream,
		"replay":   job.replay,
		"commit":   job.commit,
		"transact": job.transact,
		"prebuilt": job.prebuilt,
	}[job.Load.Action]()

	fmt.Println()
	output := json.NewEncoder(os.Stdout)
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		check(output.Encode(counts.take()))
	}
	stopping.Store(true)
	written, read := finish()
	check(output.Encode(map[string]ledger{"written": written, "read": read}))
}

func (j job) client(options ...kgo.Opt) *kgo.Client {
	options = append(options,
		kgo.SeedBrokers(strings.Split(j.Bootstrap, ",")...),
		kgo.DefaultProduceTopic(j.Topic),
		kgo.MetadataMinAge(100*time.Millisecond),
		kgo.DisableClientMetrics())
	if j.Login != nil {
		trust := &tls.Config{RootCAs: x509.NewCertPool()}
		trust.RootCAs.AppendCertsFromPEM(must(os.ReadFile(j.Login.Authority)))
		login := scram.Auth{User: j.Login.User, Pass: j.Login.Password}
		options = append(options, kgo.DialTLSConfig(trust), kgo.SASL(login.AsSha512Mechanism()))
	}
	return must(kgo.NewClient(options...))
}

// repeat calls each step over and over, on a goroutine of its own. It returns once all have run,
// with a function that waits for them to stop.
func repeat(steps []func()) (wait func()) {
	var begun, ended sync.WaitGroup
	begun.Add(len(steps))
	for _, step := range steps {
		ended.Go(func() {
			step()
			begun.Done()
			for !stopping.Load() {
				step()
			}
		})
	}
	begun.Wait()
	return ended.Wait
}

// tally counts acknowledged work. It is also the producers' hook for batches and requests.
type tally struct {
	done, batches, requests atomic.Int64
	lock                    sync.Mutex
	delays                  []float64
}

func (t *tally) OnProduceBatchWritten(kgo.BrokerMetadata, string, int32, kgo.ProduceBatchMetrics) {
	t.batches.Add(1)
}

func (t *tally) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, _ kgo.BrokerE2E) {
	if key == kmsg.Produce.Int16() {
		t.requests.Add(1)
	}
}

func (t *tally) time(delay time.Duration) {
	t.lock.Lock()
	defer t.lock.Unlock()
	t.delays = append(t.delays, delay.Seconds()*1e3)
}

func (t *tally) take() map[string]any {
	t.lock.Lock()
	defer t.lock.Unlock()
	delays := append([]float64{}, t.delays...)
	t.delays = nil
	return map[string]any{
		"done":     t.done.Swap(0),
		"batches":  t.batches.Swap(0),
		"requests": t.requests.Swap(0),
		"delays":   delays,
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
