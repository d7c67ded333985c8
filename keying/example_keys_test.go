package keying_test

import (
	"fmt"
	"net/netip"

	"github.com/keyweir/keyweir/keying"
)

// The same number has other bytes, and so another partition, in each kind of entity.
func ExampleDecimal() {
	text, _ := keying.Decimal[int64]("order").Encode(42)
	long, _ := keying.Int64[int64]("order").Encode(42)
	short, _ := keying.Int32[int32]("order").Encode(42)
	fmt.Printf("%q\n% x\n% x\n", text, long, short)
	// Output:
	// "42"
	// 00 00 00 00 00 00 00 2a
	// 00 00 00 2a
}

func ExampleUUID() {
	type DeviceID [16]byte
	device := keying.UUID[DeviceID]("device")

	id, _ := device.Decode([]byte("123E4567E89B12D3A456426614174000"))
	key, _ := device.Encode(id)
	fmt.Printf("%s\n", key)
	// Output: 123e4567-e89b-12d3-a456-426614174000
}

func ExampleJSON() {
	type OrderID struct {
		Tenant string `json:"tenant"`
		Number int    `json:"number"`
	}
	key, _ := keying.JSON[OrderID]("order").Encode(OrderID{"acme", 7})
	fmt.Printf("%s\n", key)
	// Output: {"tenant":"acme","number":7}
}

func ExampleCustom() {
	host := keying.Custom("host", netip.Addr.MarshalBinary, func(key []byte) (addr netip.Addr, err error) {
		err = addr.UnmarshalBinary(key)
		return addr, err
	})

	key, _ := host.Encode(netip.MustParseAddr("192.0.2.7"))
	addr, _ := host.Decode(key)
	fmt.Printf("%d %v\n", key, addr)
	// Output: [192 0 2 7] 192.0.2.7
}

// Clients disagree on where a key belongs.
func ExamplePartitioner() {
	for _, p := range []keying.Partitioner{keying.Java, keying.Librdkafka, keying.Sarama} {
		fmt.Println(p, p.Partition([]byte("u-17"), 12))
	}
	// Output:
	// java 5
	// librdkafka 8
	// sarama 5
}
