// Two dense layers, as exporters write them: one tensor.empty and one fill serve both, and the
// weights are transposed first.
#each = affine_map<(i, j) -> (i, j)>
func.func @main(%x: tensor<8x32xf32>, %w1: tensor<32x32xf32>, %w2: tensor<32x32xf32>) -> tensor<8x32xf32> {
  %zero = arith.constant 0.0 : f32
  %rows = tensor.empty() : tensor<8x32xf32>
  %square = tensor.empty() : tensor<32x32xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%rows : tensor<8x32xf32>) -> tensor<8x32xf32>
  %t1 = linalg.transpose ins(%w1 : tensor<32x32xf32>) outs(%square : tensor<32x32xf32>) permutation = [1, 0]
  %h = linalg.matmul ins(%x, %t1 : tensor<8x32xf32>, tensor<32x32xf32>) outs(%zeros : tensor<8x32xf32>) -> tensor<8x32xf32>
  %relu = linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel", "parallel"]}
      ins(%h : tensor<8x32xf32>) outs(%rows : tensor<8x32xf32>) {
  ^bb0(%in: f32, %out: f32):
    %max = arith.maximumf %in, %zero : f32
    linalg.yield %max : f32
  } -> tensor<8x32xf32>
  %t2 = linalg.transpose ins(%w2 : tensor<32x32xf32>) outs(%square : tensor<32x32xf32>) permutation = [1, 0]
  %y = linalg.matmul ins(%relu, %t2 : tensor<8x32xf32>, tensor<32x32xf32>) outs(%zeros : tensor<8x32xf32>) -> tensor<8x32xf32>
  return %y : tensor<8x32xf32>
}
