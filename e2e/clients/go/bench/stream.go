package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// What the Java producer buffers by default.
const bufferBytes = 32 << 20

var started = time.Now()

// stream writes numbered records, and has each of its readers read them all.
func (j job) stream() work {
	var readers []*reader
	for group := range j.Load.Groups {
		readers = append(readers, j.member(fmt.Sprint(j.Topic, "-", group)))
	}
	if j.Load.Readers == "along" || j.Load.Readers == "slow" {
		readers = append(readers, j.read(0))
	}
	if j.Load.Readers == "slow" {
		readers = append(readers, j.read(j.Load.Rate/2))
	}
	for _, reader := range readers {
		<-reader.assigned
	}
	producers := j.producers()
	result := make(chan ledger)
	go func() { result <- j.write(producers) }()
	for counts.done.Load() < int64(j.leadIn()) {
		time.Sleep(time.Millisecond)
	}
	return func() (written, read ledger) {
		written = <-result
		if j.Load.Readers == "afterwards" {
			readers = append(readers, j.read(0))
		}
		for _, reader := range readers {
			if read = reader.finish(written.Count); read != written {
				break
			}
		}
		return written, read
	}
}

// leadIn is how many records are acknowledged before the stream counts as under way. A peak's
// first ones only show how fast the producer's buffer fills.
func (j job) leadIn() int {
	if j.Load.Rate == 0 && j.Load.Records == 0 {
		return 2 * j.buffered()
	}
	return max(j.Load.Producers, j.Load.Rate/3)
}

func (j job) buffered() int {
	return bufferBytes / max(j.Load.RecordBytes, 100)
}

func (j job) producers() (producers []*kgo.Client) {
	codecs := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(),
		"lz4":  kgo.Lz4Compression(),
		"zstd": kgo.ZstdCompression(),
	}
	byKey := j.Load.Spread == "skewed"
	partitioner := kgo.UniformBytesPartitioner(j.Load.BatchSize, false, byKey, nil)
	if j.Load.Spread == "round-robin" {
		partitioner = kgo.RoundRobinPartitioner()
	}
	options := []kgo.Opt{
		kgo.WithHooks(&counts),
		kgo.ProducerBatchCompression(codecs[j.Load.Codec]),
		kgo.ProducerBatchMaxBytes(int32(j.Load.BatchSize)),
		kgo.ProducerLinger(time.Duration(j.Load.Linger) * time.Millisecond),
		kgo.MaxBufferedRecords(j.buffered()),
		kgo.RecordPartitioner(partitioner),
	}
	if j.Load.LeaderAck {
		options = append(options, kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite())
	}
	for range j.Load.Producers {
		producers = append(producers, j.client(options...))
	}
	return producers
}

// write hands the records to the producers in turn, and waits until all are acknowledged.
func (j job) write(producers []*kgo.Client) (written ledger) {
	size := j.Load.RecordBytes
	spare := sync.Pool{New: func() any { return &kgo.Record{Value: make([]byte, size)} }}
	acknowledged := func(record *kgo.Record, err error) {
		check(err)
		counts.done.Add(1)
		*record = kgo.Record{Value: record.Value}
		spare.Put(record)
	}
	text, keyOf, pace := newCorpus(), j.keys(), newPace(j.Load.Rate)
	for n := 0; n < j.Load.Records || j.Load.Records == 0 && !stopping.Load(); n++ {
		pace.await(n)
		record := spare.Get().(*kgo.Record)
		record.Key = keyOf(n)
		text.fill(record.Value, n)
		if j.Load.Timed {
			binary.BigEndian.PutUint64(record.Value[8:], uint64(time.Since(started)))
		}
		written.add(record.Value)
		producers[n%len(producers)].Produce(background, record, acknowledged)
	}
	for _, producer := range producers {
		check(producer.Flush(background))
	}
	return written
}

func (j job) keys() func(n int) []byte {
	switch j.Load.Spread {
	case "skewed":
		zipf := rand.NewZipf(rand.New(rand.NewPCG(3, 4)), 1.2, 1, 1e6)
		return func(int) []byte { return fmt.Append(nil, zipf.Uint64()) }
	case "half-replaced":
		return func(n int) []byte {
			if n%2 == 1 {
				n %= 1000
			}
			return fmt.Appendf(nil, "%010d", n)
		}
	}
	return func(int) []byte { return nil }
}

// pace spaces work out to a rate a second. Zero is no limit.
type pace struct {
	rate  int
	begun time.Time
}

func newPace(rate int) pace {
	return pace{rate, time.Now()}
}

func (p pace) await(n int) {
	if p.rate == 0 {
		return
	}
	due := time.Duration(n) * time.Second / time.Duration(p.rate)
	if early := due - time.Since(p.begun); early > 0 {
		time.Sleep(max(early, time.Millisecond))
	}
}

// reader reads the whole topic in the background.
type reader struct {
	assigned chan struct{}
	lock     sync.Mutex
	read     ledger
}

func (j job) read(rate int) *reader {
	reader := &reader{assigned: make(chan struct{})}
	close(reader.assigned)
	go reader.run(j, j.client(kgo.ConsumeTopics(j.Topic)), newPace(rate))
	return reader
}

// member is the only member of a group, which commits its offsets as it goes.
func (j job) member(group string) *reader {
	reader := &reader{assigned: make(chan struct{})}
	assigned := sync.OnceFunc(func() { close(reader.assigned) })
	hook := kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) {
		assigned()
	})
	go reader.run(j, j.client(kgo.ConsumeTopics(j.Topic), kgo.ConsumerGroup(group), hook), pace{})
	return reader
}

func (r *reader) run(j job, client *kgo.Client, pace pace) {
	// Only one producer's records have an order.
	ordered, next := j.Load.Producers == 1, make([]int, j.Load.Partitions)
	for {
		fetches := client.PollFetches(background)
		check(fetches.Err())
		r.lock.Lock()
		fetches.EachRecord(func(record *kgo.Record) {
			n := numberOf(record.Value)
			if ordered && n < next[record.Partition] {
				log.Fatalf("record %d is doubled or late in partition %d", n, record.Partition)
			}
			next[record.Partition] = n + 1
			r.read.add(record.Value)
			if j.Load.Timed {
				counts.time(time.Since(started) - time.Duration(numberOf(record.Value[8:])))
			}
		})
		count := r.read.Count
		r.lock.Unlock()
		if !stopping.Load() {
			pace.await(count)
		}
	}
}

// finish waits until it has read count records.
func (r *reader) finish(count int) ledger {
	for ; ; time.Sleep(time.Millisecond) {
		r.lock.Lock()
		read := r.read
		r.lock.Unlock()
		if read.Count >= count {
			return read
		}
	}
}

// replay reads, once it is told to finish, the records that an earlier stream wrote.
func (j job) replay() work {
	text, value := newCorpus(), make([]byte, j.Load.RecordBytes)
	var written ledger
	for n := range j.Load.Records {
		text.fill(value, n)
		written.add(value)
	}
	return func() (ledger, ledger) { return written, j.read(0).finish(written.Count) }
}
