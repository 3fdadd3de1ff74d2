package main

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// commit has groups commit one offset after another, and reads the last ones back.
func (j job) commit() work {
	var steps []func()
	offsets := make([]int, j.Load.Groups)
	group := func(n int) string { return fmt.Sprint(j.Topic, "-", n) }
	for n := range offsets {
		client := j.client(withTopicNames)
		steps = append(steps, func() {
			offsets[n]++
			partition := kmsg.NewOffsetCommitRequestTopicPartition()
			partition.Offset = int64(offsets[n])
			request := kmsg.NewPtrOffsetCommitRequest()
			request.Group = group(n)
			request.Topics = []kmsg.OffsetCommitRequestTopic{
				{Topic: j.Topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{partition}},
			}
			reply := must(request.RequestWith(background, client))
			check(kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode))
			counts.done.Add(1)
		})
	}
	wait := repeat(steps)
	return func() (written, read ledger) {
		wait()
		client := j.client(withTopicNames)
		for n, offset := range offsets {
			request := kmsg.NewPtrOffsetFetchRequest()
			request.Group = group(n)
			reply := must(request.RequestWith(background, client))
			written.Count += offset
			read.Count += int(reply.Topics[0].Partitions[0].Offset)
		}
		return written, read
	}
}

// Later versions name topics by id.
var withTopicNames = kgo.MaxVersions(kversion.V4_0_0())

// transact has producers commit one transaction after another, of a record to each partition.
func (j job) transact() work {
	var steps []func()
	var records atomic.Int64
	for n := range j.Load.Producers {
		client := j.client(
			kgo.TransactionalID(fmt.Sprint(j.Topic, "-", n)),
			kgo.RecordPartitioner(kgo.ManualPartitioner()),
			kgo.ProducerBatchCompression(kgo.NoCompression()))
		steps = append(steps, func() {
			check(client.BeginTransaction())
			var batch []*kgo.Record
			for partition := range int32(j.Load.Partitions) {
				value := make([]byte, j.Load.RecordBytes)
				batch = append(batch, &kgo.Record{Partition: partition, Value: value})
			}
			check(client.ProduceSync(background, batch...).FirstErr())
			check(client.EndTransaction(background, kgo.TryCommit))
			records.Add(int64(len(batch)))
			counts.done.Add(1)
		})
	}
	wait := repeat(steps)
	return func() (written, read ledger) {
		wait()
		written.Count = int(records.Load())
		client := j.client(kgo.ConsumeTopics(j.Topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		for read.Count < written.Count {
			fetches := client.PollFetches(background)
			check(fetches.Err())
			read.Count += fetches.NumRecords()
		}
		return written, read
	}
}

// prebuilt sends one gzip batch over and over to a lone broker, which must check every record of
// it. What was "read" is how far the partitions' offsets got.
func (j job) prebuilt() work {
	count := j.Load.BatchSize / j.Load.RecordBytes
	batch := gzipBatch(count, j.Load.RecordBytes)
	var steps []func()
	var records atomic.Int64
	ends := make([]int, j.Load.Partitions)
	for partition := range ends {
		client := j.client(withTopicNames)
		steps = append(steps, func() {
			data := kmsg.ProduceRequestTopicPartition{Partition: int32(partition), Records: batch}
			request := kmsg.NewPtrProduceRequest()
			request.Topics = []kmsg.ProduceRequestTopic{
				{Topic: j.Topic, Partitions: []kmsg.ProduceRequestTopicPartition{data}},
			}
			reply := must(request.RequestWith(background, client.SeedBrokers()[0]))
			result := reply.Topics[0].Partitions[0]
			check(kerr.ErrorForCode(result.ErrorCode))
			ends[partition] = int(result.BaseOffset) + count
			records.Add(int64(count))
			counts.done.Add(int64(count))
		})
	}
	wait := repeat(steps)
	return func() (written, read ledger) {
		wait()
		for _, end := range ends {
			read.Count += end
		}
		return ledger{Count: int(records.Load())}, read
	}
}

// gzipBatch has few distinct values, so that it is small and the disk is not the limit.
func gzipBatch(count, recordBytes int) []byte {
	text, random := newCorpus(), rand.New(rand.NewPCG(5, 6))
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	for n := range count {
		record := kmsg.Record{OffsetDelta: int32(n), Value: make([]byte, recordBytes)}
		text.fill(record.Value, random.IntN(16))
		// Less the one byte of a length that is still zero.
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		must(writer.Write(record.AppendTo(nil)))
	}
	check(writer.Close())
	const gzipCodec, lengthEnd, checksumEnd = 1, 12, 21
	now := started.UnixMilli()
	header := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, Attributes: gzipCodec,
		LastOffsetDelta: int32(count - 1), FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		NumRecords: int32(count), Records: compressed.Bytes(),
	}
	batch := header.AppendTo(nil)
	binary.BigEndian.PutUint32(batch[lengthEnd-4:], uint32(len(batch)-lengthEnd))
	checksum := crc32.Checksum(batch[checksumEnd:], castagnoli)
	binary.BigEndian.PutUint32(batch[checksumEnd-4:], checksum)
	return batch
}
