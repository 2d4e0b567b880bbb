// Labels from a table.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "tests/support/command.h"

static int set_up(void **state) {
    (void)state;
    scratch_pictures("t", 40, 4, 120);
    scratch_text("class.net", "batch 4\ninput 4x4x1\ndense classes\n");
    scratch_text("number.net", "batch 4\ninput 4x4x1\ndense classes\nloss mse\n");
    scratch_text("yes.net", "batch 4\ninput 4x4x1\ndense classes\nloss bce\n");
    scratch_text("bag.net", "input 4x4x1\ndense 3\nbag mean\ndense classes\n");
    return 0;
}

static struct outcome train_on(int status, const char *model, const char *table,
                               const char *options) {
    scratch_text("t/table.csv", table);
    return tensortally(status, "train %s.net --data t/table.csv --json --steps 1 %s", model,
                       options);
}

static double loss_on(const char *model, const char *table, const char *options) {
    return number_at(json_line(train_on(0, model, table, options).output, 0), "loss");
}

static void a_table_is_the_same_however_it_is_saved(void **state) {
    (void)state;
    double clean = loss_on("number", "file,age\n1.pgm,1.5\n2.pgm,20\n3.pgm,-3\n", "");
    const char *const forms[] = {
        "\357\273\277file,age\r\n1.pgm,1.5\r\n2.pgm,20\r\n3.pgm,-3",
        "file;age\n1.pgm;1,5\n2.pgm;20\n3.pgm;-3,0\n",
        "sep=;\nfile;age\n1.pgm;1,5\n2.pgm;20\n3.pgm;-3\n",
        "file\tage\n1.pgm\t1.5\n2.pgm\t20\n3.pgm\t-3\n",
        "Study 12, exported; final,\n,\nfile,age\n\n1.pgm,1.5\n,\n2.pgm,20\n3.pgm,-3\n\n",
        ",file,age\n0,1.pgm,1.5\n1,2.pgm,20\n2,3.pgm,-3\n",
        "index,age,file\n1,1.5,1.PGM\n2,20,2.PGM\n3,-3,3.Pgm\n",
        "\"file\", \"age, in\nyears\" ,\n\"1\", \"1,5\",\n2 , 20,\n3,-3,\n",
        "1.pgm,1.5\n2.pgm,20\n3.pgm,-3\n",
        "file\tage\n1\t1.pgm\t1.5\n2\t2.pgm\t20\n3\t3.pgm\t-3\n",
        "file,age\n1.pgm,1.5\n2.pgm,20\n3.pgm,-3\n1.pgm,1.5\n",
    };
    for (size_t index = 0; index < COUNT_OF(forms); index++)
        if (loss_on("number", forms[index], "") != clean)
            fail_msg("%s", forms[index]);
    assert_true(loss_on("number", "file,age\n1.pgm,15\n2.pgm,20\n3.pgm,-3\n", "") != clean);
    assert_true(loss_on("number", "FILE,x,AGE\n1.pgm,a,1.5\n2.pgm,b,20\n3.pgm,c,-3\n",
                        "--target age") == clean);
}

static void classes_are_those_of_folders(void **state) {
    (void)state;
    assert_int_equal(
        shell("cd $SCRATCH && mkdir -p f/a f/b && cp t/1.pgm t/2.pgm f/a && cp t/3.pgm f/b").status,
        0);
    double folders = number_at(
        json_line(tensortally(0, "train class.net --data f --json --save f.safetensors").output, 0),
        "loss");
    assert_true(loss_on("class", "file,kind\n1,a\n2,A\n3,b\n", "") == folders);
    assert_true(loss_on("class", "file,kind\n1,2\n2,2.0\n3,10\n", "") == folders);
    scratch_text("t/test.csv", "file,kind\n3,B\n");
    const json_t *scores = json_line(
        tensortally(0, "eval class.net --weights f.safetensors --data t/test.csv --json").output,
        0);
    assert_int_equal(integer_at(json_array_get(json_object_get(scores, "classes"), 1), "count"), 1);
    scratch_text("t/test.csv", "file,kind\n3,c\n");
    assert_contains(
        tensortally(2, "eval class.net --weights f.safetensors --data t/test.csv").errors,
        "test.csv:2: 'c' is not one of");
}

static void a_fault_is_named_by_its_line(void **state) {
    (void)state;
    const char *table =
        "Title\n\nfile,kind\n99.pgm,a\n1.pgm,a\n2.pgm,\n3.pgm,b\n1.pgm,b\n4.pgm,a,b\n";
    const char *errors = train_on(2, "class", table, "--target kind").errors;
    assert_contains(errors, "table.csv:4: there is no picture t/99.pgm");
    assert_contains(errors, "table.csv:6: its label is empty");
    assert_contains(errors, "table.csv:8: t/1.pgm has another label on line 5");
    assert_contains(errors, "table.csv:9: it has more cells");
    assert_contains(train_on(0, "class", table, "--skip-bad --target kind").errors,
                    "2 images in 2 classes");
    assert_contains(train_on(2, "number", "file,age\n1,3\n2,old\n", "").errors,
                    "table.csv:3: 'old' is not a number");
    assert_contains(train_on(2, "number", "file,age\n1,3\n2,\"1,500\"\n", "").errors,
                    "'1,500' is not a number");
    assert_contains(train_on(2, "number", "file;age\n1.pgm;3,5\n2.pgm;1.500\n", "").errors,
                    "'1.500' is not a number");
    assert_contains(train_on(0, "class", "file,kind\n1,benign\n2,benign.\n3,benign\n", "").errors,
                    "'benign.' has one example, and is much like 'benign'");
    assert_contains(train_on(2, "class", "file,kind\ngone,a\n1,a\n2,b\n", "").errors,
                    "table.csv:2: there is no");
    assert_contains(train_on(2, "class", "file,kind\n1,a\n./1,b\n2,b\n", "").errors,
                    "another label on line 2");
    assert_contains(train_on(2, "yes", "file,ill\n1.pgm,1\n2.pgm,2\n", "").errors,
                    "table.csv:3: '2' is not yes");
    assert_contains(train_on(2, "yes", "file,a,b\n1.pgm,1,0\n2.pgm,NA,1\n", "").errors,
                    "table.csv:3: its label is empty: NA");
    assert_contains(train_on(2, "class", "file,age\n1,3\n2,4.5\n", "").errors, "--loss mse");
    assert_contains(train_on(2, "class", "file,kind\n1,\"a\n2,b\n", "").errors,
                    "table.csv:2: a quotation mark");
}

static void what_is_ambiguous_lists_the_columns(void **state) {
    (void)state;
    const char *errors = train_on(2, "class", "file,patient,kind\n1,p,a\n2,q,b\n", "").errors;
    assert_contains(errors, "--target");
    assert_contains(errors, "file, patient, kind");
    const char *two = "left,right,kind\n1.pgm,3.pgm,a\n2.pgm,4.pgm,b\n";
    assert_contains(train_on(2, "class", two, "").errors, "--picture-column");
    train_on(0, "class", two, "--picture-column right --target kind");
    assert_contains(train_on(2, "class", "file,a,b\n1.pgm,0,1\n2.pgm,1,1\n", "").errors,
                    "--loss bce");
    scratch_text("above.csv", "file,kind\n1.pgm,a\n39.pgm,b\n");
    assert_contains(tensortally(2, "train class.net --data above.csv").errors, "try --pictures");
    tensortally(0, "train class.net --data above.csv --pictures t");
    train_on(0, "class", "file,kind\nt/1.pgm,a\nt/39.pgm,b\n", "");
}

static void a_folder_with_a_table_says_what_to_type(void **state) {
    (void)state;
    assert_contains(tensortally(2, "train class.net --data t").errors, "--data t/t");
    scratch_text("f/notes.csv", "a,b\n");
    tensortally(0, "train class.net --data f");
}

static void outputs_keep_their_columns(void **state) {
    (void)state;
    double loss = loss_on("yes", "file,a,b\n1,0,1\n2,1,1\n3,1,0\n", "--save yes.safetensors");
    assert_true(loss_on("yes", "file,a,b\n1,no,YES\n2,true,y\n3,1.0,False\n", "") == loss);
    const char *eval = "eval yes.net --weights yes.safetensors --data t/table.csv --json";
    const char *scores = tensortally(0, "%s", eval).output;
    scratch_text("t/table.csv", "b,note,file,a\n1,x,1,0\n1,y,2,1\n0,z,3,1\n");
    assert_string_equal(tensortally(0, "%s", eval).output, scores);
    assert_string_equal(tensortally(0, "%s --target b,a", eval).output, scores);
    assert_contains(tensortally(2, "%s --target b,b", eval).errors,
                    "learnt 'a' would be scored against the column 'b'");
    assert_contains(tensortally(0, "predict yes.net --weights yes.safetensors t/1.pgm").output,
                    "%), b (");
}

static void names_in_mixed_case_are_found(void **state) {
    (void)state;
    scratch_picture("t/MiXed.Pgm", 1, 1, 1, (const uint8_t[]){1});
    const char *table = "file,kind\n1.pgm,a\n";
    for (int row = 0; row < 150; row++)
        table = formatted("%sgone%d.pgm,a\n", table, row);
    assert_contains(train_on(0, "class", formatted("%smIxed,b\n", table), "--skip-bad").errors,
                    "2 images in 2 classes");
}

static void a_row_may_be_a_bag(void **state) {
    (void)state;
    scratch_pictures("bags/one", 3, 4, 50);
    scratch_pictures("bags/two/deeper", 2, 4, 200);
    scratch_pictures("bags/two", 2, 4, 200);
    scratch_text("bags/slides.tsv", "slide\tkind\ntwo\tb\none\ta\n");
    assert_contains(tensortally(0, "train bag.net --data bags/slides.tsv").errors,
                    "7 images in 2 bags in 2 classes");
}

static void a_group_stays_on_one_side(void **state) {
    (void)state;
    const char *table = "file,patient,kind\n";
    for (int row = 0; row < 40; row++) // ten patients, of whom two are ill
        table = formatted("%s%d.pgm,p%d,%s\n", table, row, row % 10, row % 5 ? "well" : "=ill");
    const char *earlier = "";
    for (int seed = 0; seed < 3; seed++) {
        train_on(0, "class", table,
                 formatted("--group patient --validation 0.5 --seed %d --held-out held.csv --save "
                           "g.safetensors",
                           seed));
        const char *held = file_contents(scratch_path("held.csv"), NULL);
        int counts[10] = {0};
        for (const char *line = held; (line = strstr(line, "\"t/")); line++)
            counts[strtol(line + 3, NULL, 10) % 10]++;
        for (int patient = 0; patient < 10; patient++)
            assert_true(counts[patient] == 0 || counts[patient] == 4);
        assert_int_equal(counts[0] + counts[5], 4);
        assert_int_equal(line_count(held), 21);
        assert_contains(held, "\"'=ill\"");
        assert_string_not_equal(held, earlier);
        earlier = held;
        tensortally(0, "eval class.net --weights g.safetensors --data t/table.csv --validation 0.5 "
                       "--held-out again.csv");
        assert_string_equal(file_contents(scratch_path("again.csv"), NULL), held);
    }
}

static void marks_inside_quotes_are_text(void **state) {
    (void)state;
    double clean = loss_on("class", "file,kind\n1,a\n2,b\n3,a\n", "");
    const char *const forms[] = {
        "file,kind,note\n1,a,\"x; y\"\n2,b,\"x; y\"\n3,a,\"x; y\"\n",
        "file,kind,note\n1,a,x;y;z\n2,b,x;y\n3,a,x;y\n",
        "file,kind,note\r\n1,a,\"\nx, y\"\r\n2,b,\"\nx, y\"\r\n3,a,\"\"\"\"\r\n",
        "file\tkind\tnote\n1\ta\t\"x, y\nx, y\"\n2\tb\t\"x, y\nx, y\"\n3\ta\n",
        "file,kind\r1,a\r2,b\r3,a\r",
    };
    for (size_t index = 0; index < COUNT_OF(forms); index++)
        if (loss_on("class", forms[index], "--target kind") != clean)
            fail_msg("%s", forms[index]);
    assert_contains(train_on(0, "class", "file,code\n1,1E2\n2,100\n3,0x10\n4,16\n", "").errors,
                    "in 4 classes");
    assert_contains(train_on(0, "class", "file,y\n1,1.0e+00\n2,1\n3,0.0e+00\n", "").errors,
                    "in 2 classes");
}

static void one_hot_columns_are_classes(void **state) {
    (void)state;
    const char *table = "file,a,b,c\n1,0.0,1.0,0.0\n2,1,0,0\n3,no,no,yes\n";
    double named = loss_on("class", "file,kind\n1,b\n2,a\n3,c\n", "");
    assert_true(loss_on("class", table, "") == named);
    assert_true(loss_on("class", table, "--target a,b,c") == named);
    assert_true(loss_on("class", table, "--target b,a,c") != named);
}

static void each_tag_is_an_output(void **state) {
    (void)state;
    double columns = loss_on("yes", "file,a,b,c\n1,1,1,0\n2,0,1,1\n3,1,0,0\n4,0,1,0\n", "");
    const char *const forms[] = {
        "file,y\n1,b a\n2,b c\n3,a\n4,b\n",
        "file,y\n1,a x|b\n2,c | b\n3,A X\n4,b\n",
        "file,y\n1,b\302\240a\n2,b c\n3,a\302\240\n4,b\n",
        "file,y\n1,a; b\n2,b;c\n3,a\n4,b\n",
        "file,y\n1,\"['a', 'b']\"\n2,\"['b', 'c']\"\n3,['a']\n4,['b']\n",
        "file,y\n1,1 2\n2,10 2\n3,1\n4,2\n",
    };
    for (size_t index = 0; index < COUNT_OF(forms); index++) {
        if (loss_on("yes", forms[index], "--save tags.safetensors") != columns)
            fail_msg("%s", forms[index]);
        assert_contains(train_on(2, "class", forms[index], "").errors, "--loss bce");
    }
    scratch_text("t/test.csv", "file,y\n1,10 1\n");
    tensortally(0, "eval yes.net --weights tags.safetensors --data t/test.csv");
    scratch_text("t/test.csv", "file,y\n1,10 3\n");
    assert_contains(
        tensortally(2, "eval yes.net --weights tags.safetensors --data t/test.csv").errors,
        "'3' is not one of");
    const char *names = "file,y\n1,mild case\n2,very mild case\n3,no case\n4,\"case, other\"\n";
    assert_contains(train_on(0, "class", names, "").errors, "in 4 classes");
    assert_contains(train_on(0, "class", forms[0], "--tag-separator none").errors, "in 4 classes");
    assert_true(loss_on("yes", "file,y\n1,b+a\n2,b+c\n3,a\n4,b\n", "--tag-separator +") == columns);
    assert_true(loss_on("yes", "file,y\n1,a|b\n2,\n", "--label-values blank=0") ==
                loss_on("yes", "file,a,b\n1.pgm,1,1\n2.pgm,0,0\n", ""));
}

static void predictions_of_tags_read_back(void **state) {
    (void)state;
    assert_true(loss_on("yes", "file,truth,loss,prediction\n1.pgm,a|b,0.5,a\n2.pgm,,0.1,b\n", "") ==
                loss_on("yes", "file,a,b\n1.pgm,1,1\n2.pgm,0,0\n", ""));
}

static void names_match_in_any_unicode_form(void **state) {
    (void)state;
    scratch_picture("t/Zu\314\210rich/be\314\201nin.pgm", 1, 1, 1, (const uint8_t[]){1});
    scratch_picture("t/\303\251t\303\251.pgm", 1, 1, 1, (const uint8_t[]){2});
    const char *table = "file,kind\nZ\303\274rich/b\303\251nin.pgm,\303\226dem\n"
                        "E\314\201te\314\201,o\314\210dem\n1,b\n";
    assert_contains(train_on(0, "class", table, "").errors, "3 images in 2 classes");
}

static void other_files_are_named_for_what_they_are(void **state) {
    (void)state;
    assert_contains(train_on(2, "class", "file,kind\n1,a\n2,b\351nin\n", "").errors,
                    "table.csv:3: is not UTF-8");
    scratch_text("t/book.xlsx", "PK");
    assert_contains(tensortally(2, "train class.net --data t/book.xlsx --pictures t").errors,
                    "CSV UTF-8");
    assert_int_equal(shell("cd $SCRATCH && truncate -s 270M big.csv").status, 0);
    assert_contains(tensortally(2, "train class.net --data big.csv").errors, "size of 270");
    scratch_pictures("high/photos/a", 2, 4, 50);
    scratch_pictures("high/photos/b", 2, 4, 200);
    assert_contains(tensortally(2, "train class.net --data high").errors, "--data high/photos");
}

static void other_encodings_are_read_by_name(void **state) {
    (void)state;
    double clean =
        loss_on("class", "file;kind\n1;b\303\251nin\n2;malin\n", "--save fr.safetensors");
    assert_true(loss_on("class", "file;kind\n1;b\351nin\n2;malin\n", "--encoding windows-1252") ==
                clean);
    assert_int_equal(
        shell("cd $SCRATCH/t && iconv -f windows-1252 -t utf-16 table.csv > wide.txt").status, 0);
    const char *eval = "eval class.net --weights fr.safetensors --data t/wide.txt";
    assert_contains(tensortally(2, "%s", eval).errors, "--encoding utf-16");
    assert_contains(tensortally(0, "%s --encoding utf-16", eval).output, "b\303\251nin");
    assert_contains(tensortally(2, "%s --encoding ascii", eval).errors, "from byte 0");
    assert_contains(tensortally(2, "%s --encoding klingon", eval).errors, "is not known");
}

// Each output is the mean of a picture's pixels, so the scores can be worked out by hand.
static void ignored_cells_reach_neither_the_loss_nor_the_scores(void **state) {
    (void)state;
    const uint8_t shades[][3] = {{255, 0, 51}, {0, 255, 102}, {102, 51, 255}};
    for (int index = 0; index < 3; index++)
        scratch_picture(formatted("c%d.ppm", index), 1, 1, 3, shades[index]);
    scratch_text("c.csv", "file,r,g,b\nc0,1,-1.0,\nc1,,1,-1\nc2,-1,0,1\n");
    scratch_text("bce.net", "input 1x1x3\nscale 1\nloss bce\n");
    scratch_text("mse.net", "input 1x1x3\nscale 1\nloss mse\n");
    assert_contains(tensortally(2, "eval bce.net --data c.csv --target r,g,b").errors,
                    "--label-values");
    const double counted[][2] = {{1, 1}, {0.2, 0}, {0, 0}, {1, 1}, {0.2, 0}, {1, 1}};
    double entropy = 0, squares = 0;
    for (size_t at = 0; at < COUNT_OF(counted); at++) {
        double score = counted[at][0], target = counted[at][1];
        entropy += (log1p(exp(score)) - score * target) / 6;
        squares += (score - target) * (score - target) / 6;
    }
    const char *options = "--data c.csv --label-values blank=0,-1=ignore --json";
    const json_t *scores = json_line(tensortally(0, "eval bce.net %s", options).output, 0);
    assert_true(fabs(number_at(scores, "loss") - entropy) < 1e-6);
    assert_true(fabs(number_at(scores, "accuracy") - 4.0 / 6) < 1e-6);
    assert_true(number_at(scores, "auc") == 1);
    scores = json_line(tensortally(0, "eval mse.net %s", options).output, 0);
    assert_true(fabs(number_at(scores, "loss") - squares) < 1e-6);

    // A row of ignored cells changes neither a step's loss nor its update.
    const char *table = "file,a,b\n1,0,1\n2,1,?\n3,1,0\n";
    double loss = loss_on("yes", table, "--label-values ?=ignore --save three.safetensors");
    assert_true(fabs(loss_on("yes", formatted("%s4,?,?\n", table),
                             "--label-values ?=ignore --no-shuffle --save four.safetensors") -
                     loss) < 1e-6);
    assert_true(checkpoint_distance("three.safetensors", "four.safetensors") < 1e-6);
    tensortally(0, "eval yes.net --weights four.safetensors --data t/table.csv");
    assert_contains(
        train_on(0, "class", "file,y\n1,a\n2,b\n3,?\n", "--label-values ?=ignore").errors,
        "2 images in 2 classes");
}

static void held_out_rows_read_back_from_any_folder(void **state) {
    (void)state;
    const char *const labels[][3] = {{"class", "-1", "=A1"}, {"number", "-1.5", "2"}};
    scratch_text("elsewhere/keep", "");
    for (size_t kind = 0; kind < COUNT_OF(labels); kind++) {
        const char *model = labels[kind][0], *table = "file,y\n";
        for (int row = 0; row < 8; row++)
            table = formatted("%s%d,%s\n", table, row, labels[kind][1 + row % 2]);
        train_on(0, model, table,
                 "--validation 0.5 --held-out elsewhere/held.csv --save h.safetensors");
        const char *eval = formatted("eval %s.net --weights h.safetensors --json --data", model);
        assert_true(
            number_at(json_line(tensortally(0, "%s elsewhere/held.csv", eval).output, 0), "loss") ==
            number_at(json_line(tensortally(0, "%s t/table.csv --validation 0.5", eval).output, 0),
                      "loss"));
    }
}

static void a_table_is_read_within_the_budget(void **state) {
    (void)state;
    if (SANITIZED)
        skip();
    assert_int_equal(shell("cd $SCRATCH/t && awk 'BEGIN { print \"file,kind,note\"; "
                           "for (i = 0; i < 20000; i++) printf \"%%d.pgm,%%d,%%01000d\\n\", "
                           "i %% 40, i %% 2, 0 }' > notes.csv")
                         .status,
                     0);
    const char *run =
        tensortally(0, "train class.net --data t/notes.csv --target kind --budget 16MiB "
                       "--steps 1 --json")
            .output;
    assert_in_range(integer_at(json_line(run, -1), "process_peak_bytes"), 1, 16 * MIB);
    assert_int_equal(shell("cd $SCRATCH/t && yes 1.pgm,a | head -n 100000 > long.csv").status, 0);
    assert_contains(tensortally(3, "train class.net --data t/long.csv --budget 10MiB").errors,
                    "outgrows");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_table_is_the_same_however_it_is_saved),
        cmocka_unit_test(classes_are_those_of_folders),
        cmocka_unit_test(a_fault_is_named_by_its_line),
        cmocka_unit_test(what_is_ambiguous_lists_the_columns),
        cmocka_unit_test(a_folder_with_a_table_says_what_to_type),
        cmocka_unit_test(outputs_keep_their_columns),
        cmocka_unit_test(names_in_mixed_case_are_found),
        cmocka_unit_test(a_row_may_be_a_bag),
        cmocka_unit_test(a_group_stays_on_one_side),
        cmocka_unit_test(marks_inside_quotes_are_text),
        cmocka_unit_test(other_encodings_are_read_by_name),
        cmocka_unit_test(ignored_cells_reach_neither_the_loss_nor_the_scores),
        cmocka_unit_test(held_out_rows_read_back_from_any_folder),
        cmocka_unit_test(a_table_is_read_within_the_budget),
        cmocka_unit_test(one_hot_columns_are_classes),
        cmocka_unit_test(each_tag_is_an_output),
        cmocka_unit_test(predictions_of_tags_read_back),
        cmocka_unit_test(names_match_in_any_unicode_form),
        cmocka_unit_test(other_files_are_named_for_what_they_are),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
