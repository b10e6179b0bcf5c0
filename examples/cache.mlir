// One step of a decoder writes a row of its cache. By default the cache is copied first, since
// arguments are preserved. With --args=update the row is written in place.
func.func @main(%cache: tensor<4096x128xf32>, %row: tensor<128xf32>, %position: index) -> tensor<4096x128xf32> {
  %empty = tensor.empty() : tensor<128xf32>
  %squared = linalg.mul ins(%row, %row : tensor<128xf32>, tensor<128xf32>) outs(%empty : tensor<128xf32>) -> tensor<128xf32>
  %updated = tensor.insert_slice %squared into %cache[%position, 0] [1, 128] [1, 1] : tensor<128xf32> into tensor<4096x128xf32>
  return %updated : tensor<4096x128xf32>
}
