// Runs a formula and stores its results, for one element or for four neighbours. `at` has the position of each input
// and then of each output, and `column` counts steps from there.

#if is_quad
alias Values = vec4<T>;

fn apply(at: array<u32, OPERANDS>, column: u32, given: Values) {
#for i from 0 below inputs
    let value$i = in$i_4(at[$i] + column * p.in$i_step);
#end
#for l from 0 below 4
    let results$l = formula(
        given[$l],
#for i from 0 below inputs
        value$i[$l],
#end
    );
#end
#for o from 0 below outputs
    let stored$o = vec4(results0[$o], results1[$o], results2[$o], results3[$o]);
    set_out$o_4(at[INPUTS + $o] + column * p.out$o_step, stored$o);
#end
}
#else
alias Values = T;

fn apply(at: array<u32, OPERANDS>, column: u32, given: Values) {
    let results = formula(
        given,
#for i from 0 below inputs
        in$i(at[$i] + column * p.in$i_step),
#end
    );
#for o from 0 below outputs
    set_out$o(at[INPUTS + $o] + column * p.out$o_step, results[$o]);
#end
}
#end
