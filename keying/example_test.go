package keying_test

import (
	"fmt"
	"log"

	"github.com/keyweir/keyweir/keying"
)

func ExampleString() {
	type UploadID string
	upload := keying.String[UploadID]("upload")

	key, _ := upload.Encode("u-17")
	fmt.Printf("%s\n", key)
	_, err := upload.Encode("")
	fmt.Println(err)
	// Output:
	// u-17
	// keying: encoding an ID of entity "upload": the ID is empty
}

func ExampleSkew() {
	fmt.Println(keying.Skew([]int64{100, 100, 100}), keying.Skew([]int64{5, 5000, 5}))
	// Output: 1 1000
}

func ExampleAnalyzer() {
	analyzer, err := keying.NewAnalyzer(keying.AnalyzerConfig{Partitions: 3, DiscoverFields: true})
	if err != nil {
		log.Fatal(err)
	}
	for i := range 1000 {
		user := []byte("ada")
		if i%10 == 0 {
			user = fmt.Append(nil, "user-", i)
		}
		value := fmt.Appendf(nil, `{"user":%q,"upload":"u-%d"}`, user, i)
		if err := analyzer.Add(keying.Java.Partition(user, 3), user, value); err != nil {
			log.Fatal(err)
		}
	}
	report := analyzer.Report()
	fmt.Printf("%s has %.0f%% of the records\n", report.HotKeys[0].Key, 100*report.HotKeys[0].Share)
	fmt.Println("written by", report.Writers.Partitioners)
	fmt.Println("the most even key is", report.Candidates[0].Field)
	// Output:
	// ada has 90% of the records
	// written by [java]
	// the most even key is upload
}
