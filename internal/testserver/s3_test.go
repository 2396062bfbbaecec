package testserver_test

import (
	"io"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/rowtide/rowtide/internal/testserver"
)

func TestS3(t *testing.T) {
	t.Parallel()
	server := testserver.NewS3(t)
	bucket, key := server.NewBucket(t), "a/b=c/d.txt"
	_, err := server.Client.PutObject(t.Context(), &s3.PutObjectInput{Bucket: &bucket, Key: &key, Body: strings.NewReader("kept")})
	must(t, err)
	get := &s3.GetObjectInput{Bucket: &bucket, Key: &key}
	_, err = server.Client.GetObject(t.Context(), get, func(o *s3.Options) {
		o.Credentials = credentials.NewStaticCredentialsProvider("stranger", "wrong", "")
	})
	expectError(t, err, "InvalidAccessKeyId")

	server.Stop()
	_, err = server.Client.GetObject(t.Context(), get)
	expect(t, "failed while stopped", err != nil, true)

	if !testserver.Long() {
		return
	}
	must(t, server.Start(t.Context()))
	object, err := server.Client.GetObject(t.Context(), get)
	must(t, err)
	defer object.Body.Close()
	body, err := io.ReadAll(object.Body)
	must(t, err)
	expect(t, "body", string(body), "kept")
}
