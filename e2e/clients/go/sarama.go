package main

import (
	"context"
	"fmt"

	"github.com/IBM/sarama"
)

type saramaDriver struct{ job }

var saramaAcks = map[string]sarama.RequiredAcks{
	"0":   sarama.NoResponse,
	"1":   sarama.WaitForLocal,
	"all": sarama.WaitForAll,
}

func saramaConfig(acks string) *sarama.Config {
	config := sarama.NewConfig()
	config.Version = sarama.MaxVersion
	config.Net.MaxOpenRequests = 1
	config.Producer.RequiredAcks = saramaAcks[acks]
	config.Producer.Idempotent = acks == "all"
	config.Producer.Return.Successes = true
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Enable = false
	return config
}

func (d saramaDriver) produce(writer, acks, codec string) {
	config := saramaConfig(acks)
	check(config.Producer.Compression.UnmarshalText([]byte(codec)))
	producer := must(sarama.NewSyncProducer(d.brokers, config))
	var messages []*sarama.ProducerMessage
	for n := range d.count {
		value, header := numbered(n)
		messages = append(messages, saramaMessage(d.topic, []byte(writer), value, header))
	}
	check(producer.SendMessages(messages))
	check(producer.Close())
}

func (d saramaDriver) consume(group, _ string) {
	d.read(group, func(session sarama.ConsumerGroupSession, messages []*sarama.ConsumerMessage) {
		for _, message := range messages {
			fmt.Printf("%s %s %s\n", message.Key, message.Value, message.Headers[0].Value)
			session.MarkMessage(message, "")
		}
		session.Commit()
	})
}

func (d saramaDriver) transact(group, target string) {
	config := saramaConfig("all")
	config.Producer.Transaction.ID = group
	producer := must(sarama.NewSyncProducer(d.brokers, config))
	d.read(group, func(_ sarama.ConsumerGroupSession, messages []*sarama.ConsumerMessage) {
		for _, commit := range []bool{false, true} {
			var copies []*sarama.ProducerMessage
			for _, from := range messages {
				header := from.Headers[0].Value
				copies = append(copies, saramaMessage(target, from.Key, from.Value, header))
			}
			check(producer.BeginTxn())
			check(producer.SendMessages(copies))
			if !commit {
				check(producer.AbortTxn())
				continue
			}
			for _, message := range messages {
				check(producer.AddMessageToTxn(message, group, nil))
			}
			check(producer.CommitTxn())
		}
	})
	check(producer.Close())
}

// read joins the group, and calls then while it is still a member.
func (d saramaDriver) read(
	group string,
	then func(sarama.ConsumerGroupSession, []*sarama.ConsumerMessage),
) {
	member := must(sarama.NewConsumerGroup(d.brokers, group, saramaConfig("all")))
	ctx, stop := context.WithCancel(context.Background())
	handler := saramaHandler{
		make(chan sarama.ConsumerGroupSession, 1),
		make(chan *sarama.ConsumerMessage, 2*d.count),
	}
	go func() {
		defer stop()
		session := <-handler.session
		messages := make([]*sarama.ConsumerMessage, d.count)
		for n := range messages {
			messages[n] = <-handler.messages
		}
		then(session, messages)
	}()
	check(member.Consume(ctx, []string{d.topic}, handler))
	check(member.Close())
}

type saramaHandler struct {
	session  chan sarama.ConsumerGroupSession
	messages chan *sarama.ConsumerMessage
}

func (h saramaHandler) Setup(session sarama.ConsumerGroupSession) error {
	h.session <- session
	return nil
}

func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h saramaHandler) ConsumeClaim(
	_ sarama.ConsumerGroupSession,
	claim sarama.ConsumerGroupClaim,
) error {
	for message := range claim.Messages() {
		h.messages <- message
	}
	return nil
}

func saramaMessage(topic string, key, value, header []byte) *sarama.ProducerMessage {
	return &sarama.ProducerMessage{
		Topic:   topic,
		Key:     sarama.ByteEncoder(key),
		Value:   sarama.ByteEncoder(value),
		Headers: []sarama.RecordHeader{{Key: []byte("n"), Value: header}},
	}
}
