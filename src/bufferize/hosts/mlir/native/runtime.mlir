// What a call needs in order to fail: a place to jump back to, and a list of the buffers to free.
// LLVM drops the functions that a program does not use, and so its calls of the allocator.

// The list, its length and its room; then a `jmp_buf`, with room for that of any C library.
!call = !llvm.struct<(ptr, i64, i64, i64, array<128 x i64>)>

llvm.func @_setjmp(!llvm.ptr) -> i32 attributes {passthrough = ["returns_twice"]}
llvm.func @_longjmp(!llvm.ptr, i32) attributes {passthrough = ["noreturn", "cold"]}
llvm.func @aligned_alloc(i64, i64) -> !llvm.ptr
llvm.func @realloc(!llvm.ptr, i64) -> !llvm.ptr
llvm.func @free(!llvm.ptr)

llvm.func internal @bufferize.require(%holds: i1, %status: i32, %call: !llvm.ptr) {
  llvm.cond_br %holds, ^done, ^fail
^fail:
  %target = llvm.getelementptr %call[0, 4] : (!llvm.ptr) -> !llvm.ptr, !call
  llvm.call @_longjmp(%target, %status) : (!llvm.ptr, i32) -> ()
  llvm.unreachable
^done:
  llvm.return
}

llvm.func internal @bufferize.require_memory(%memory: !llvm.ptr, %call: !llvm.ptr) {
  %null = llvm.mlir.zero : !llvm.ptr
  %out_of_memory = arith.constant 1 : i32
  %is_there = llvm.icmp "ne" %memory, %null : !llvm.ptr
  llvm.call @bufferize.require(%is_there, %out_of_memory, %call) : (i1, i32, !llvm.ptr) -> ()
  llvm.return
}

// Aligned to 64 bytes, so that a buffer starts where its allocation does.
llvm.func internal @bufferize.malloc(%bytes: i64, %call: !llvm.ptr) -> !llvm.ptr
    attributes {no_inline} {
  %one = arith.constant 1 : i64
  %word = arith.constant 8 : i64
  %mask = arith.constant 63 : i64
  %line = arith.constant 64 : i64
  %length_at = llvm.getelementptr %call[0, 1] : (!llvm.ptr) -> !llvm.ptr, !call
  %room_at = llvm.getelementptr %call[0, 2] : (!llvm.ptr) -> !llvm.ptr, !call
  %length = llvm.load %length_at : !llvm.ptr -> i64
  %room = llvm.load %room_at : !llvm.ptr -> i64
  %is_full = arith.cmpi eq, %length, %room : i64
  scf.if %is_full {
    %twice = arith.addi %room, %room : i64
    %more = arith.maxui %twice, %line : i64
    %list_bytes = arith.muli %more, %word : i64
    %old = llvm.load %call : !llvm.ptr -> !llvm.ptr
    %new = llvm.call @realloc(%old, %list_bytes) : (!llvm.ptr, i64) -> !llvm.ptr
    llvm.call @bufferize.require_memory(%new, %call) : (!llvm.ptr, !llvm.ptr) -> ()
    llvm.store %new, %call : !llvm.ptr, !llvm.ptr
    llvm.store %more, %room_at : i64, !llvm.ptr
  }
  %most = arith.constant 0x4000000000000000 : i64
  %bounded = arith.minui %bytes, %most : i64
  %last = arith.ori %bounded, %mask : i64
  %rounded = arith.addi %last, %one : i64
  %buffer = llvm.call @aligned_alloc(%line, %rounded) : (i64, i64) -> !llvm.ptr
  llvm.call @bufferize.require_memory(%buffer, %call) : (!llvm.ptr, !llvm.ptr) -> ()
  %list = llvm.load %call : !llvm.ptr -> !llvm.ptr
  %slot = llvm.getelementptr %list[%length] : (!llvm.ptr, i64) -> !llvm.ptr, !llvm.ptr
  llvm.store %buffer, %slot : !llvm.ptr, !llvm.ptr
  %longer = arith.addi %length, %one : i64
  llvm.store %longer, %length_at : i64, !llvm.ptr
  llvm.return %buffer : !llvm.ptr
}

// The search starts at the youngest. A buffer that an external function made is not on the list.
llvm.func internal @bufferize.free(%buffer: !llvm.ptr, %call: !llvm.ptr) attributes {no_inline} {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %length_at = llvm.getelementptr %call[0, 1] : (!llvm.ptr) -> !llvm.ptr, !call
  %length = llvm.load %length_at : !llvm.ptr -> i64
  %shorter = arith.subi %length, %one : i64
  %list = llvm.load %call : !llvm.ptr -> !llvm.ptr
  llvm.br ^search(%shorter : i64)
^search(%index: i64):
  %is_listed = arith.cmpi sge, %index, %zero : i64
  llvm.cond_br %is_listed, ^compare, ^done
^compare:
  %slot = llvm.getelementptr %list[%index] : (!llvm.ptr, i64) -> !llvm.ptr, !llvm.ptr
  %listed = llvm.load %slot : !llvm.ptr -> !llvm.ptr
  %is_found = llvm.icmp "eq" %listed, %buffer : !llvm.ptr
  %earlier = arith.subi %index, %one : i64
  llvm.cond_br %is_found, ^remove, ^search(%earlier : i64)
^remove:
  %last_slot = llvm.getelementptr %list[%shorter] : (!llvm.ptr, i64) -> !llvm.ptr, !llvm.ptr
  %last = llvm.load %last_slot : !llvm.ptr -> !llvm.ptr
  llvm.store %last, %slot : !llvm.ptr, !llvm.ptr
  llvm.store %shorter, %length_at : i64, !llvm.ptr
  llvm.br ^done
^done:
  llvm.call @free(%buffer) : (!llvm.ptr) -> ()
  llvm.return
}

// After a success, what is still on the list is the caller's.
llvm.func internal @bufferize.release(%status: i32, %call: !llvm.ptr) {
  %ok = arith.constant 0 : i32
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %length_at = llvm.getelementptr %call[0, 1] : (!llvm.ptr) -> !llvm.ptr, !call
  %length = llvm.load %length_at : !llvm.ptr -> i64
  %list = llvm.load %call : !llvm.ptr -> !llvm.ptr
  %has_failed = arith.cmpi ne, %status, %ok : i32
  scf.if %has_failed {
    scf.for %index = %zero to %length step %one : i64 {
      %slot = llvm.getelementptr %list[%index] : (!llvm.ptr, i64) -> !llvm.ptr, !llvm.ptr
      %buffer = llvm.load %slot : !llvm.ptr -> !llvm.ptr
      llvm.call @free(%buffer) : (!llvm.ptr) -> ()
    }
  }
  llvm.call @free(%list) : (!llvm.ptr) -> ()
  llvm.return
}
